# @package _global_
# An LSTM over words, trained from scratch.
victim:
  _target_: robustify.victims.text.lstm.Lstm.for_corpus
  min_count: 2 # less frequent words map to the unknown token
  max_words: 50000
  max_length: 256 # in words
  width: 128
  dropout: 0.4
  hidden: 128
  layers: 1
  fits: {modality: text, data: chinese_reviews}
training:
  learning_rate: 0.003
  queries: 12
  max_clean_drop: 0.02
