"""How a response that is not normal depends on the linear predictor."""
