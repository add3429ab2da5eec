"""The launch dialog, and what it holds."""
