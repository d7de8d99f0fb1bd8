"""Measuring on this host. Yields records; knows nothing of files or databases."""
