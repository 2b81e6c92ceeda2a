"""Lanewise as an OpenCL platform. The ICD loader opens `hosting/stub.c`, which calls `driver`."""
