"""Fits and their parts. They are immutable, hold no rows, and compute costly parts on first use."""
