"""Training of power models. This package requires the `train` extra."""
