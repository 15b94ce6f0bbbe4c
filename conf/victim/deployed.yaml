# An ONNX file or a Python function given as model=. It can be evaluated, but not trained.
_target_: robustify.victims.deployed.loading.load_deployed
label_names: null # in the model's order; null reads config.json, or numbers the classes
scores: auto # logits or probabilities; auto infers it from the first scores
batch_size: 32 # the maximum number of inputs per call
image_size: null # side length or [height, width], if the model has none; null uses the data's
max_length: null # ONNX text: in tokens; null uses the tokenizer's maximum
output: null # ONNX: the output with the scores, if there are several
fits: {modality: null, data: chinese_reviews}
