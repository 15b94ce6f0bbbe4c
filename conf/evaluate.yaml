# Evaluate a model.
defaults:
  - common
  - _self_
  - logger: wandb
  - data: null
  - victim: null
  - threat: null
  - attack: null
