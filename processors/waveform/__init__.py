"""Compute classified switching events and power readings from frames of voltage and current samples."""
