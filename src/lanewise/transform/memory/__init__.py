"""Passes that resolve pointers, rewrite addresses, and promote, merge or sink accesses."""
