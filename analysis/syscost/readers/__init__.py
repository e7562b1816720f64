"""Reads other tools' output as runs."""
