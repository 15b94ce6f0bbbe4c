# @package _global_
# Convolutions over words, trained from scratch.
victim:
  _target_: robustify.victims.text.textcnn.TextCnn.for_corpus
  min_count: 2 # less frequent words map to the unknown token
  max_words: 50000
  max_length: 256 # in words
  width: 128
  dropout: 0.4
  kernels: 100
  kernel_sizes: [3, 4, 5]
  fits: {modality: text, data: chinese_reviews}
training:
  learning_rate: 0.002
  queries: 12
  max_clean_drop: 0.02
