"""Deployed models, such as ONNX files and functions, which return scores without gradients."""
