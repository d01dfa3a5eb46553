"""Do priorfit's 95% intervals mean what they say? Run `python -m calibration`."""
