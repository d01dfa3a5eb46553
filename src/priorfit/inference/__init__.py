"""From cross-products and priors to numbers. Every array has a leading axis of groups.

Vectors over coefficients have one more entry than the p coefficients: the fitted value at the
rough centre of the rows. Predictions start from it, so a distant origin costs them no digits.
"""
