"""Declares the experiments, schedules their rounds, and runs the worker."""
