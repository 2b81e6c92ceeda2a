"""Run the bundled clang, under resource limits, to compile source code to LLVM IR text."""
