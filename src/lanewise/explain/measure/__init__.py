"""Hardware measurements: CPU baselines and ceilings, and GPU calibration."""
