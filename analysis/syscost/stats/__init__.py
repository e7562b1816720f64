"""Samples to estimates, with intervals and warnings. Pure functions."""
