"""The icon, the example programs and their recordings."""
