# @package _global_
# Cross-entropy on each row and on its adversarial example.
objective:
  fits: {modality: null}
