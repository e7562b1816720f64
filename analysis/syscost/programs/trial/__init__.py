"""`trial`: tries real changes on a user's program."""
