"""Threat models for images."""
