# Built-in sample: handwritten digits from MNIST, 28 by 28 pixels.
_target_: robustify.data.samples.digits
train_rows: 3500
validation_rows: 200
test_rows: 500
label_map: null
fits:
  modality: image
