"""Turns a run's samples into its summary: estimates with intervals, and warnings."""
