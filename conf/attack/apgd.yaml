# Auto-PGD (Croce and Hein, 2020), with full runs only where a short run nearly succeeded.
_target_: robustify.attacks.image.apgd.Apgd
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
loss: ce # ce, or margin against each likely rival class in turn
steps: 100
rivals: 9 # with loss=margin
restarts: 1
scout_steps: 10 # steps of the screening run; 0 gives every rival full runs
near: 0.25 # the maximum ratio of remaining to removed margin that gets full runs
training:
  steps: 5
  scout_steps: 0
fits: {modality: image, victim: cnn, threat: linf}
