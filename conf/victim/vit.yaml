# @package _global_
# A pretrained vision transformer. These settings also apply to any transformer given as model=.
victim:
  _target_: robustify.victims.image.timm_victim.build_timm
  checkpoint: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
  image_size: null # null uses the data's size up to 64 pixels, and otherwise the checkpoint's
  small_grid: 4 # patches per side, for images of up to 64 pixels
  small_depth: 3 # transformer blocks retained for such images; null retains all
  fits: {modality: image, data: digits}
training:
  batch_size: 32
  learning_rate: 3.0e-4
  warmup_epochs: 3
  augment: {shift: 0.07, flip: false}
trainer:
  max_epochs: 3
