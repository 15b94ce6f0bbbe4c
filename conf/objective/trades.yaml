# @package _global_
# As mixed, plus the KL divergence between the two predictions (after Zhang et al., 2019).
objective:
  fits: {modality: null}
training:
  consistency: 2.0
