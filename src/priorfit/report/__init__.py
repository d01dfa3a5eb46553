"""Showing results to people. Nothing here computes an estimate."""
