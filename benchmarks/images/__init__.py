"""Benchmarks of image attacks and hardening."""
