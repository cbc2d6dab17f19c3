"""Searches over a small step/score protocol. They know nothing of Keras or of the games."""
