"""`predict`: what a fitted model says of a workload."""
