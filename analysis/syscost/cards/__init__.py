"""How any result shows itself as text, HTML or a table, and the progress bar."""
