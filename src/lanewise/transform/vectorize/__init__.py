"""Whole-function vectorization for CPUs: barrier splitting, linearization and widening."""
