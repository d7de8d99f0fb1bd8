"""How engines form batches. Nothing here knows of kernels."""
