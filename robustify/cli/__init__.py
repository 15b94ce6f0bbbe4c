"""The commands `train` and `evaluate`. This is the only package that imports Hydra."""
