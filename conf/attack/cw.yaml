# Carlini-Wagner (2017): the adversarial perturbation with the smallest L2 norm, from gradients.
_target_: robustify.attacks.image.cw.CarliniWagner
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
rounds: 9 # of the search for c
steps: 100 # per round
c: 1.0 # the initial weight of the hinge loss, which is normalized by the clean margin
rate: 0.01 # Adam's learning rate
rate_decay: 0.7 # applied after each successful round
kappa: 0.0 # the required confidence, in logits
box: clip # or tanh
reset_adam: true # at the first success
training:
  rounds: 1
  steps: 6
  c: 100.0
  rate: 0.02
fits: {modality: image, victim: cnn, threat: l2, defaults: [threat.eps=3, eval.samples=100]}
