"""Text victims: transformers classifiers, and native models that are trained from scratch."""
