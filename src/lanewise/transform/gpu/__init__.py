"""Passes that only the GPU pipelines run."""
