"""Figures that follow from many points of one run, such as a fitted cost or a break-even."""
