"""The devices that run kernels. `registry` looks them up by name."""
