"""Every call, kernel, copy, range and host access as one list in order of time, and the search over it."""
