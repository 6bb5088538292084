"""From files and arrays to the rows that a design method fits."""
