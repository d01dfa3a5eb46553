"""A summary and its priors, solved: the estimates, and the work on rows that needs them."""
