"""The host's own accesses to memory that the GPU is using."""
