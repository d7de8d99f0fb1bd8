"""Kernels and their plain references. Nothing here imports the rest of perfdb."""
