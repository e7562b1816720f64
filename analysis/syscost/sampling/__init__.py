"""Times an experiment's arms: requests, plans, the worker, the journal and the schedule."""
