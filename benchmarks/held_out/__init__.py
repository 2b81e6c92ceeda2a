"""The held-out suite, which measures generalization. Do not read its kernels while tuning."""
