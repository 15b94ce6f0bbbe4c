# Projected gradient descent from a random start (Madry et al., 2018).
_target_: robustify.attacks.image.bim.Pgd
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
steps: 20
step_size: 0.25 # as a fraction of eps
random_start: true
training:
  steps: 5
  step_size: 0.4
fits: {modality: image, victim: cnn, threat: linf}
