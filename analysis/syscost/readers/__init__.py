"""Reads other tools' output: as runs, or as reports of one workload."""
