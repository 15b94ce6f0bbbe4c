"""The exception type for invalid input."""


class UsageError(ValueError):
    """Invalid input or settings. The message names the parameter, its value and the remedy."""
