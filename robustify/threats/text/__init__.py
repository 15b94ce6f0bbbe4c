"""Threats that edit text."""
