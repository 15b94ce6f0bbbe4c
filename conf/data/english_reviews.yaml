# Built-in sample: sentences from English film reviews, negative or positive.
_target_: robustify.data.samples.english_reviews
train_rows: 4000
validation_rows: 200
test_rows: 500
min_characters: 20
max_characters: 140
label_map: null
fits:
  modality: text
