# @package _global_
# A pretrained ResNet. These settings also apply to any convolutional network given as model=.
victim:
  _target_: robustify.victims.image.timm_victim.build_timm
  checkpoint: timm/resnet18.a1_in1k
  image_size: null # null uses the data's size up to 64 pixels, and otherwise the checkpoint's
  fits: {modality: image, data: digits}
training:
  batch_size: 64
  learning_rate: 0.001
  warmup_epochs: 3
  augment: {shift: 0.07, flip: false}
trainer:
  max_epochs: 3
