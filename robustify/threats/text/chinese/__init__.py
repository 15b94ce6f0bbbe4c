"""Substitutes and look-alikes for Chinese."""
