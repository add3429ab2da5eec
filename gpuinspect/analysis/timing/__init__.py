"""Where the host loses time, for the rules about speed."""
