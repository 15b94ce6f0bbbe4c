# No pixel value changes by more than eps.
_target_: robustify.threats.image.ball.Linf
eps: 8/255 # on pixels in [0, 1]
fits:
  modality: image
