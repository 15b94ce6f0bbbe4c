# The Fast Gradient Sign Method (Goodfellow et al., 2015): one step.
_target_: robustify.attacks.image.bim.Fgsm
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
step_size: 1.0 # as a fraction of eps
random_start: false
training:
  step_size: 1.25
  random_start: true # without it, the model learns to mask its gradient
fits: {modality: image, victim: cnn, threat: linf}
