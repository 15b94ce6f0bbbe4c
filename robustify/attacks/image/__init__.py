"""Image attacks, one method per module."""
