"""Perturbation families of the evasion threat, one to a module."""
