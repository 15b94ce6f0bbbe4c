"""The evaluation and training jobs that the Python API and the commands share."""
