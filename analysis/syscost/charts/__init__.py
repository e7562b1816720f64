"""Altair charts of the tables. Presentation only."""
