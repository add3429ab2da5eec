"""The viewer of a stopped program's buffers."""
