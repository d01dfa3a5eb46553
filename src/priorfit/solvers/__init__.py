"""Given the parameters that are not coefficients, the normal distribution of all the effects."""
