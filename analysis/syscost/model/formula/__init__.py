"""A user's own formula: parsing it, fitting it, and predicting from it."""
