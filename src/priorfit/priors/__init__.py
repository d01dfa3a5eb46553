"""Prior distributions, and how they are matched to coefficients."""
