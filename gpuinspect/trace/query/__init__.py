"""Totals and series over a recording, shared by the reports, the API and the window."""
