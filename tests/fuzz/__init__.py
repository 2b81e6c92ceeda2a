"""Random OpenCL C kernels whose results are the same bits on every conforming device."""
