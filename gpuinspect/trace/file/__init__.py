"""Reading, writing, truncating and merging trace files."""
