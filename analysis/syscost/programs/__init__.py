"""Measures a user's own program: `trial` and `probe` both run it through `launch`."""
