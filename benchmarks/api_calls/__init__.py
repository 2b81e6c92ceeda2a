"""The cost of frequent OpenCL calls from a C host."""
