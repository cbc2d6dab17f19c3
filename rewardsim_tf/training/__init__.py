"""Fitting the model, and the run directory that records it."""
