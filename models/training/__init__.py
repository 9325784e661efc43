"""Training utilities shared by all models. This package requires the `train` extra."""
