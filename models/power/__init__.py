"""The model that disaggregates whole-home power into appliances."""
