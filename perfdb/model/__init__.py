"""Fitting and predicting. Arrays in and out; no SQL."""
