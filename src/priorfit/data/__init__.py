"""Any source of rows, read as chunks of typed columns.

A source yields pieces of raw columns. Readings, settled on the first cells, turn them into chunks.
"""
