"""The core suite."""
