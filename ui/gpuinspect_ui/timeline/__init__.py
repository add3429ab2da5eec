"""Streams and threads over time."""
