"""Boots Linux in QEMU, and runs rounds inside it."""
