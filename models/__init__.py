"""Pure computation: the models and their training."""
