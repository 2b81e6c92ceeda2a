"""Parse and link the LLVM IR text that clang emits, and import its kernels as SPMD IR."""
