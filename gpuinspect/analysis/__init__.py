"""Turns a trace's events into allocations, work and findings."""

# Raise this with every change that alters derived rows: traces made before it are then analysed again on opening.
ANALYSIS_VERSION = 13
