"""What a deep run saw inside kernels."""
