"""The analytical GPU performance model, and the what-if analyses built on it."""
