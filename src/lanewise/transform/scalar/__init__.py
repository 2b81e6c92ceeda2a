"""Scalar passes: specialization, legalization, if-conversion, folding and dead code elimination."""
