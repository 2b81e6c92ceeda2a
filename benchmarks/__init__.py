"""Benchmark workloads, and commands that verify and time them against other OpenCL runtimes."""
