"""Describes a machine and what it can do."""
