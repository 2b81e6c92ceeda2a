"""Front ends: each translates one source language or instruction set to SPMD IR."""
