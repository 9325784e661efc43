"""Forecast a region's monthly sales."""
