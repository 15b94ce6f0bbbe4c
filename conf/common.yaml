# Settings of both commands. A config group that is null gets an option compatible with the others.
model: null # a directory, a Hugging Face name, timm/NAME, an ONNX file or file.py:function
output: null # the run directory; null creates one under outputs/
seed: 0
precision: auto # auto searches and trains in bf16 where the hardware supports it; 32 never does
eval:
  samples: 500 # size of the seeded, stratified sample of the test split; null takes the whole split
  queries: null # query budget for each example, over all attacks; null takes the attacks' default
trainer: # training also accepts any other option of Lightning's Trainer
  accelerator: auto # cuda if a GPU is available, otherwise cpu
  devices: 1 # number of processes on this machine; under cuda, each uses one GPU
gate: # each threshold is compared with the lower bound of the 95% confidence interval
  min_robust_accuracy: null # applies to overall and to class-balanced robust accuracy
  min_class_robust_accuracy: null # applies to each class
  min_clean_accuracy: null
  baseline: null # an earlier report on the same examples, whose accuracy must be maintained
  tolerance: 0.01 # the largest accuracy loss against the baseline that still passes
