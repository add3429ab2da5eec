"""Code that runs inside the user's Python program, whatever its interpreter.

It uses the standard library alone, works on Python 3.10, and imports nothing else of gpuinspect. There it is loaded as
the package `_gpuinspect_hooks`.
"""
