"""Findings: their messages, source excerpts, suppression and output formats."""
