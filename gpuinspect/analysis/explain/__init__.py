"""The steps, causes and fixes that findings have in common."""
