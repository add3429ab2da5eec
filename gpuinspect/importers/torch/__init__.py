"""PyTorch's memory snapshots and profiler traces."""
