"""Adversarial training: the batch generator, its Lightning adapter, and the hardening phases."""
