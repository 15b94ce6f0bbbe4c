# @package _global_
# The character CNN and LSTM at the size that the HotFlip paper used.
defaults:
  - charcnn_lstm
  - _self_
victim:
  kernels: 1000
  hidden: 500
  layers: 2
  dropout: 0.5
training:
  learning_rate: 0.001
