# PNA with momentum, input diversity, skip gradients and longer steps: our strongest transfer.
_target_: robustify.attacks.image.pna_patchout.PnaPlus
target: null # a class's name or index, or random; null accepts any wrong class
surrogate: null # a model that is searched in this one's place
steps: 10
step_size: 0.25 # as a share of eps
random_start: false
pna: true # hold attention constant in the backward pass
patchout: false # show the model only some patches of the noise
patches: 130 # of grid x grid
grid: 14
l2_weight: 0.0 # the paper's lambda, which rewards longer noise
plain_steps: 0 # last steps that use none of those three parts
mi: 1.0 # momentum's decay; 1 is usual
di: 1.0 # the chance that a step sees a shrunken, shifted view
smallest_view: 0.8 # as a share of the side
ti: 0.0 # blur of the gradient, in pixels
sgm: 0.8 # weight of residual branches in the gradient
training:
  steps: 3
  plain_steps: 1 # or else the model hides its weakness in attention
  step_size: 0.5
  di: 0.0
fits: {modality: image, victim: vit, threat: linf, defaults: [threat.eps=16/255]}
