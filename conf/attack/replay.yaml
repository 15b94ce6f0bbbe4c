# Evaluates an earlier run's adversarial examples on this model, at one query each.
_target_: robustify.replaying.load_replay
report: null # the earlier run's output directory
partial: false # true skips adversarial examples outside this threat; false rejects the run
fits:
  modality: null
  defaults: [eval.samples=null]
