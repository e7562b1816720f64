"""The explorer: widgets that choose an experiment, run it and chart it as it goes."""
