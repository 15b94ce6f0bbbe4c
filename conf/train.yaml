# Harden a model, then evaluate it. The files in victim/ and objective/ override these defaults.
defaults:
  - common
  - _self_
  - logger: wandb
  - data: null
  - victim: null
  - threat: null
  - attack: null
  - objective: null

eval:
  samples: 200

training:
  batch_size: 32
  learning_rate: 0.002
  weight_decay: 0.01
  warmup_epochs: 3 # epochs of clean training, only for a model with an untrained head
  adversarial_share: 1.0 # the fraction of each batch's rows that is attacked
  queries: null # the query budget per attacked row; null uses the attack's default
  keep_clean: true # true appends adversarial examples; false replaces their source rows
  families: null # threat=evasion: the perturbation families to train on; null uses the defaults
  blend: 4.0 # text: the weight of a word in its substitutes' blended embeddings
  consistency: 0.0 # the weight of the KL divergence between a row and its adversarial example
  embedding_noise: 0.0 # text: the radius of adversarial noise, relative to an embedding's norm
  embedding_steps: 1 # the gradient ascent steps of embedding_noise
  ramp: 0.0 # the fraction of the steps over which the threat's budget grows to its full value
  augment: null # images: {shift: fraction of the side length, flip: true or false}
  validations: 3 # the number of candidate checkpoints, at even intervals
  validation_samples: 100 # the validation rows attacked at each checkpoint
  validation_queries: 24 # the query budget per attacked validation row
  max_clean_drop: null # the clean accuracy that hardening may lose before the run fails

trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
  log_every_n_steps: 5
