"""The CPU target: JIT-compiled kernels, the native thread pool and the autotuner."""
