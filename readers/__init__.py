"""Readers that convert users' files and DataFrames to records."""
