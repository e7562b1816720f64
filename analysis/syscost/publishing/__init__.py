"""Executes the notebooks on a study, and makes a report of them."""
