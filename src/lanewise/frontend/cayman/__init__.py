"""Lift Cayman machine code to SPMD IR."""
