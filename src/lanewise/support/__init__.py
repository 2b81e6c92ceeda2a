"""Utilities that do not depend on the compiler: caches, files and process state."""
