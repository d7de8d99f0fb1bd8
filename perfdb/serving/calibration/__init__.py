"""Fitting the cost of a step to measured runs."""
