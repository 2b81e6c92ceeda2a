"""Executes a sample of a launch's work-groups and collects performance counters."""
