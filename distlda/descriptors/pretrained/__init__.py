"""Pretrained vision transformers on ONNX Runtime."""
