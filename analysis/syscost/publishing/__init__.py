"""Executes the notebooks on a study, and makes a static site of them."""
