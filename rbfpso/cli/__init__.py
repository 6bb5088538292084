"""The rbfpso command."""
