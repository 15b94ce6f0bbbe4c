# A W&B sweep over image hardening: `wandb sweep conf/sweep/image.yaml`, then `wandb agent ID`.
method: grid
metric: {name: val/robust_accuracy, goal: maximize}
parameters:
  attack: {values: [fgsm, pgd]}
  objective: {values: [adversarial, mixed, trades]}
  training.ramp: {values: [0.0, 0.3]}
command:
  - ${env}
  - robustify
  - train
  - victim=cnn
  - ${args_no_hyphens}
