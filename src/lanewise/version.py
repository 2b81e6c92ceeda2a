"""The release. Any package may import this module."""

RELEASE = "0.1.0"
