"""Compute monthly features and forecasts from each region's sales, weather, GDP and metered energy."""
