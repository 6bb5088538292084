"""The old name of final_refit.py."""

from rbfpso.methods.auto.final_refit import final_refit as finish

__all__ = ["finish"]
