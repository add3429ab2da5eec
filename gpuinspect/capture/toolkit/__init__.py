"""NVIDIA's driver and libraries on this machine: where they are, and whether they can record."""
