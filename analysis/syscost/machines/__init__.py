"""What a machine and its boot cost: `doctor`, `bill`, `boots`, `fleet` and `repeat`."""
