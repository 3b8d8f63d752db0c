"""All of answering a question but the network: routing, selection, windows, decoding, confidence.

An ONNX export carries a copy of this package, so it may not import torch, transformers or pydantic.
"""
