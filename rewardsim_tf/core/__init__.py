"""Specs, episodes, errors and other types that every package shares."""
