"""`fit`: the additive model of overhead. Its folders hold `predict`, `explain` and formulas."""
