"""Results as text for a terminal and HTML for a notebook. Presentation only."""
