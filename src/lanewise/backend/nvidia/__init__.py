"""The NVIDIA backend: SPMD IR to LLVM IR, and LLVM IR to PTX."""
