"""What to run, starting it, and passing on its output."""
