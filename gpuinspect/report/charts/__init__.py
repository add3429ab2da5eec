"""A report's charts, as drawings that any format can paint."""
