"""The wide suite."""
