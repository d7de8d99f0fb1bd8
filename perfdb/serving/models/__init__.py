"""What is served: architectures, checkpoints, and one copy of a model on its GPUs."""
