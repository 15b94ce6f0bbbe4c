# Built-in sample: short Chinese hotel, book and laptop reviews, negative or positive.
_target_: robustify.data.samples.chinese_reviews
train_rows: 2208
validation_rows: 144
test_rows: 360
min_characters: 8
max_characters: 24
label_map: null
fits:
  modality: text
  defaults: [eval.samples=150] # limits the default BERT run to about 15 minutes
