"""Evaluation: the attack cascade, the result store, sanity checks, metrics and the gate."""
