"""The `priorfit` command: a thin shell around the library."""
