"""Lets `python -m priorfit` run the command."""

from priorfit.cli.main import main

main()
