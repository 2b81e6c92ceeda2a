"""Static analyses of IR functions. No analysis modifies the function that it reads."""
