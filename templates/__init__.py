"""Jinja templates for the generated C."""
