"""From a data file to blocks of numbers: source, then layout, then blocks."""
