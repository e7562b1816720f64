"""Fits, validates, predicts and explains. Pure functions of tables."""
