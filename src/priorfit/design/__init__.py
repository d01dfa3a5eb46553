"""From a formula and typed columns to numeric and coded columns, and back to named coefficients.

A formula is data. It is parsed into a small tree that this package walks; nothing is executed.
"""
