"""The views of one recording. They share a selection and never call each other."""
