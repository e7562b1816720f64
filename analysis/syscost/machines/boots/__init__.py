"""`boots`: the same runs under several kernel command lines, in QEMU guests."""
