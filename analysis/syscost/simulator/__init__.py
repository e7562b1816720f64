"""A TLB and cache simulator, in C behind cffi, whose sweeps are ordinary runs."""
