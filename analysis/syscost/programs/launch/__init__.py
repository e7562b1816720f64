"""Starts, watches, accounts for and ends a user's program, its preparation and its load."""
