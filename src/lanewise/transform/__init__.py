"""IR passes. Each takes a function and returns an equivalent one."""
