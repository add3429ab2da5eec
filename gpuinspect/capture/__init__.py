"""Runs a program under the recorder and turns its spools into a trace."""
