"""Partial pooling: group effects with a normal prior whose scales are learnt from the rows."""
