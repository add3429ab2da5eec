"""The two ends of a run on another host."""
