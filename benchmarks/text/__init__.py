"""Text benchmarks. Run each as `python -m benchmarks.text.NAME` from the repository root."""
