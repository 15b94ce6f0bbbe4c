# @package _global_
# A small Transformer over words, trained from scratch.
victim:
  _target_: robustify.victims.text.transformer.Transformer.for_corpus
  min_count: 2 # less frequent words map to the unknown token
  max_words: 50000
  max_length: 256 # in words
  width: 128
  dropout: 0.3
  heads: 4
  layers: 2
  fits: {modality: text, data: chinese_reviews}
training:
  learning_rate: 0.001
  queries: 12
  max_clean_drop: 0.02
