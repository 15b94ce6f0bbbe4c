# The perturbation's L2 norm, over all pixels and channels, is at most eps.
_target_: robustify.threats.image.ball.L2
eps: 0.5 # on pixels in [0, 1]
fits:
  modality: image
