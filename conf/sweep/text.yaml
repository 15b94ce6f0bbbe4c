# A W&B sweep over text hardening: `wandb sweep conf/sweep/text.yaml`, then `wandb agent ID`.
method: bayes
metric: {name: val/robust_accuracy, goal: maximize}
parameters:
  attack: {values: [isma, hotflip]}
  training.queries: {values: [4, 8, 16]}
  training.consistency: {min: 0.0, max: 6.0}
  training.learning_rate: {distribution: log_uniform_values, min: 3.0e-4, max: 5.0e-3}
command:
  - ${env}
  - robustify
  - train
  - victim=textcnn # or model=./my-bert data.path=reviews.csv as two items, with lower learning rates
  - ${args_no_hyphens}
