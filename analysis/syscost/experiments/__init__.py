"""The experiments, each declared as one object in one file, and users' own kernels.

`catalog` lists them. `kernel` and `compiler` make an experiment of a user's C, and `cached_share`
adds a hit ratio to those with a working set.
"""
