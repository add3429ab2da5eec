"""Stopping a program at a finding or at a chosen point, and looking at it while it is stopped."""
