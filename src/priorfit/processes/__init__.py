"""Gaussian processes: y = linear mean + a function drawn from a kernel + noise."""
