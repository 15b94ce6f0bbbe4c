# @package _global_
# BERT in the data's language. These settings also apply to any transformers model given as model=.
victim:
  _target_: robustify.victims.text.bert.build_bert
  checkpoint: null # null selects by the data's language
  max_length: null # in tokens; null uses the model's maximum
  fits: {modality: text, data: chinese_reviews, objective: trades}
training:
  batch_size: 16
  learning_rate: 5.0e-5
  warmup_epochs: 1
  queries: 6
  max_clean_drop: 0.02
trainer:
  max_epochs: 1
