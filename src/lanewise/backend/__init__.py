"""Backends: each compiles the IR for one family of targets, through LLVM."""
