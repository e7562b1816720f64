"""Describes a machine: its CPU, its mitigations and its limits. Claims its cores for timing."""
