"""The OpenCL C dialect: build options, the prelude, kernel signatures and built-in lookup."""
