# @package _global_
# Cross-entropy on the adversarial examples alone (Madry et al., 2018).
objective:
  fits: {modality: null}
training:
  keep_clean: false
