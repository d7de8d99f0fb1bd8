"""Predictions with their warnings, from the models of a device or of its lenders."""
