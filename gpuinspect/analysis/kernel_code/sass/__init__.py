"""Reads a kernel's machine code (SASS). Whatever is not understood makes the answer vaguer, never wrong."""
