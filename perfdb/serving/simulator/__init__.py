"""Requests through routers, schedulers and GPUs, in simulated time."""
