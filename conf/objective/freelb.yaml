# @package _global_
# As mixed, plus the loss at each gradient ascent step in embedding space (Zhu et al., 2020).
objective:
  fits: {modality: text}
training:
  embedding_noise: 0.2
  embedding_steps: 2
