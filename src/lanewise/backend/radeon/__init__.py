"""The Radeon backends, from SPMD IR: `gcn` for Tahiti and later GPUs, `cayman` for VLIW4."""
