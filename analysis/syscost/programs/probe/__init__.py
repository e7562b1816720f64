"""`probe`: counts, times and treats the system calls of a user's program."""
