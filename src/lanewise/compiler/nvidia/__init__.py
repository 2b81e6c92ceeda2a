"""The pass pipeline for NVIDIA GPUs, and the choice of configs to compile."""
