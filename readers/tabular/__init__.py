"""Parsing that all table readers share: text, sheets, headers, numbers and timestamps."""
