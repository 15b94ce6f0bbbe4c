# @package _global_
# A character CNN followed by an LSTM, trained from scratch: a small version of HotFlip's victim.
victim:
  _target_: robustify.victims.text.charcnn_lstm.CharCnnLstm.for_corpus
  max_length: 256 # in words
  word_length: 16 # in characters; a longer word continues at the next position
  width: 25
  kernels: 256
  kernel_size: 6
  hidden: 128
  layers: 1
  dropout: 0.2
  fits: {modality: text, data: english_reviews, threat: characters}
training:
  batch_size: 64
  learning_rate: 0.004
  warmup_epochs: 4
  queries: 12
  max_clean_drop: 0.02
