# ZOO (Chen et al., 2017): the adversarial perturbation with the smallest L2 norm, from scores alone.
_target_: robustify.attacks.image.zoo.Zoo
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
rounds: 9 # of the search for c
steps: 100 # per round
c: 1.0 # the initial weight of the hinge loss, which is normalized by the clean margin
rate: 0.02 # Adam's learning rate
rate_decay: 0.6 # applied after each successful round
kappa: 0.0 # the required confidence, in logits
box: clip # or tanh
reset_adam: true # at the first success
solver: adam # or newton
newton_rate: 0.3 # the fraction of a full Newton step
coordinates: 128 # per step, at two queries each
h: 1.0e-4 # the finite-difference step; it grows if it is below the resolution of the model
grids: [32, 64, 128] # successive sides of the perturbation's grid; [] uses the image's size
grow_at: [300, 600] # the steps, over all rounds, at which the grid grows
importance: true # once the grid has grown, prefer regions where the perturbation is large
training:
  rounds: 1
  steps: 2
  coordinates: 16
  grids: [4]
  c: 100.0
  rate: 0.1
fits: {modality: image, victim: cnn, threat: l2, defaults: [threat.eps=3, eval.samples=20]}
