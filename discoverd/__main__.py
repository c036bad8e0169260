"""Lets `python -m discoverd` stand in for the `discoverd` command."""

from discoverd.cli import main

main()
