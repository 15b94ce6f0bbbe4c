# The Basic Iterative Method (Kurakin et al., 2017), with optional transfer techniques.
_target_: robustify.attacks.image.bim.Bim
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
steps: 10
step_size: 0.1 # as a fraction of eps
random_start: false
mi: 0.0 # momentum decay; 1 is typical
di: 0.0 # the probability that a step uses a downscaled, shifted input
smallest_view: 0.9 # the minimum scale factor of that input
ti: 0.0 # standard deviation of the gradient blur, in pixels
sgm: 1.0 # weight of residual branches in the gradient
training:
  steps: 3
  step_size: 0.4
fits: {modality: image, victim: cnn, threat: linf}
