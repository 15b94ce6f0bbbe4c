# Weights & Biases: one run for each job, stored in the run directory unless it is online.
mode: null # offline, online or disabled; null follows WANDB_MODE, then a sweep agent, else offline
project: null # null follows WANDB_PROJECT, else robustify
entity: null
name: null
upload_examples: false # true adds report.html, examples.jsonl and console output, which contain your data
