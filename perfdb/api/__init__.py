"""The HTTP service. Routes only translate."""
