"""Findings and summaries as text and JSON."""
