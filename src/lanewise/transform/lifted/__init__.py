"""Passes that recover allocations, strides and uniformity in lifted Radeon machine code."""
