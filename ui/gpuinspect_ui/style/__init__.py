"""Colours, icons and small widgets: how the window looks."""
