"""`python -m muntin` is the `muntin` command."""

from muntin.cli import main

main()
