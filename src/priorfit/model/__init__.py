"""A design, its summary, its terms and its priors as one `Model`, which chooses its solver."""
