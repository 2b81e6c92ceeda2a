"""Lift Tahiti machine code to SPMD IR.

`program` recovers the control-flow graph, `wavefront` holds the register state, and `lifter`
applies the instruction semantics of `scalar_alu`, `vector_alu`, `float_alu`, `memory`, `lds` and
`graphics`.
"""
