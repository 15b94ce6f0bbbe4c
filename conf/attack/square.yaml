# Square Attack (Andriushchenko et al., 2020): random search on scores alone.
_target_: robustify.attacks.image.square.Square
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model to attack instead, whose results are transferred
steps: 5000
area: 0.8 # the initial area of a square, as a fraction of the image
give_up: false # stop early on images whose margin falls too slowly
training:
  steps: 20
fits: {modality: image, victim: cnn, threat: linf}
