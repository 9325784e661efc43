"""The `wattsift` command-line interface."""
