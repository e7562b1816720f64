"""The public functions. Their results wrap the plain types, and can show themselves."""
