# Random search. In training it is data augmentation: one random change, without a query.
_target_: robustify.attacks.text.random_edits.RandomEdits
target: null # a class name or index, or random; null accepts any incorrect class
blind: false # whether to propose one change without querying the model
training:
  blind: true
fits: {modality: text, victim: textcnn, follows_victim: true}
