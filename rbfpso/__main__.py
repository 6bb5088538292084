"""`python -m rbfpso`."""

from rbfpso.cli import main

main()
