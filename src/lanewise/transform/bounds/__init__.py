"""Passes that insert, eliminate, hoist, merge and lower bounds checks."""
