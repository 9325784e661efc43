"""Classify an appliance from one mains cycle of its voltage and current."""
