"""Loop passes: unrolling, invariant load hoisting and uniform trip counts."""
