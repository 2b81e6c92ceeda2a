"""The analyses and IR rewrites that compile the checks into a kernel."""
