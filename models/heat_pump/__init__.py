"""The model that detects a heat pump from a home's interval energy."""
