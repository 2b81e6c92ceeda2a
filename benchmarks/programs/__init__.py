"""Whole-process benchmarks: start-up, compiling and API calls included."""
