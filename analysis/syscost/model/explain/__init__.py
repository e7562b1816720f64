"""`explain`: the steps in a sweep, and the cache or TLB that causes each."""
