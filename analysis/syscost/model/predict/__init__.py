"""What a fitted model says of a workload: the `Prediction` that `predict` returns."""
