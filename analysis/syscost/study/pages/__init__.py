"""Turns a study's executed notebooks and runs into HTML pages."""
