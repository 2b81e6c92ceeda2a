"""Compilation to AMD machine code, its statistics, and the pipelines that lift it back."""
