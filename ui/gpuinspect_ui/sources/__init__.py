"""Where recordings come from: a file, a replay or a running program. No Qt."""
