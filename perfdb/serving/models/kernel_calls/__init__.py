"""The kernels that a model's blocks call. `cost` prices them."""
