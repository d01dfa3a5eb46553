"""The pass over the rows: numeric and coded columns in, cross-products out.

Every array has a leading axis of groups, so that one fit and a million fits share their code.
"""
