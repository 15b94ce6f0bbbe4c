# @package _global_
# A small convolutional network, trained from scratch.
victim:
  _target_: robustify.victims.image.cnn.build_cnn
  image_size: null # null uses the data's image size, up to 64
  channels: [32, 64] # each convolution halves the resolution
  hidden: 128
  fits: {modality: image, data: digits, objective: adversarial}
training:
  batch_size: 64
  learning_rate: 0.002
  warmup_epochs: 2
  ramp: 0.3
  augment: {shift: 0.07, flip: false}
trainer:
  max_epochs: 8
