"""Searching for deployments that meet limits."""
