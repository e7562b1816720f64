"""`Study`, `syscost study` and `syscost publish`: a set of runs, its notebooks and their site."""
