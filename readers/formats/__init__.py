"""Readers for the meter file formats that are not tables."""
