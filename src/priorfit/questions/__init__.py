"""What people ask of a fit: expressions of its parameters, and means, contrasts and slopes."""
