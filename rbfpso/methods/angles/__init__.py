"""Inputs and targets that wrap: finding them, and fitting them with no seam. See method.py."""
