"""Scoring a run on test episodes: metrics, plots and the projector."""
