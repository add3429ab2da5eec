"""What a report leaves out or masks before it is shared."""
