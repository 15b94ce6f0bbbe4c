# Your own data: a file, a directory of splits or images, or a Hub data set (owner/name[@revision]).
_target_: robustify.data.loading.load_corpus
path: ???
text_column: null # null selects each column by its conventional name
text_pair_column: null
image_column: null
label_column: null
label_map: null # renames labels, as in "bad:negative,good:positive"
encoding: null # UTF-8, UTF-16, GBK and cp1252 are detected when null
language: null # zh, en or other; detected when null
subset: null # a Hub data set's configuration
test_split: null # the split to evaluate, if it is not "test"
validation_share: 0.1 # fraction of the training rows, held out if the data lacks that split
test_share: 0.1
fits:
  modality: null # inferred from the data
