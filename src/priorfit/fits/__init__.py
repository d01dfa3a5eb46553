"""What users hold: a fit, fits by group, several fits compared, and the saved form."""
