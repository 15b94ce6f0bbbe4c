# Pay No Attention and PatchOut (Wei et al., 2022): transfer from a vision transformer.
_target_: robustify.attacks.image.pna_patchout.PnaPatchOut
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
steps: 10
step_size: 0.1 # as a fraction of eps
random_start: false
pna: true # hold attention constant in the backward pass
patchout: true # perturb a random subset of the patches in each step
patches: 130 # of grid x grid
grid: 14
l2_weight: 0.1 # the paper's lambda, which rewards a larger perturbation norm
plain_steps: 0 # final steps without PNA, PatchOut and the norm term
mi: 0.0 # momentum decay; 1 is typical
di: 0.0 # the probability that a step uses a downscaled, shifted input
smallest_view: 0.9 # the minimum scale factor of that input
ti: 0.0 # standard deviation of the gradient blur, in pixels
sgm: 1.0 # weight of residual branches in the gradient
training:
  steps: 3
  plain_steps: 1 # with PNA alone, the model stays vulnerable through its attention weights
  step_size: 0.75 # large, because each patch is masked in some steps
  random_start: true
  l2_weight: 0.0 # once the training loss is near zero, this term would dominate the gradient
fits: {modality: image, victim: vit, threat: linf, defaults: [threat.eps=16/255]}
