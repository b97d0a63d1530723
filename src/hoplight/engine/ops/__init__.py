"""Kernels: tensors in, tensors out. Nothing here knows about layers, data or ranks."""
