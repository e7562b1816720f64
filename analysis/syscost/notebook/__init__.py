"""What works only in Jupyter: the explorer, the `%%kernel` magic and `syscost lab`."""
