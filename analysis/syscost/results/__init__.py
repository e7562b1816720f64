"""Runs and comparisons as users hold them: `measure`, `load` and `compare`, and their charts."""
