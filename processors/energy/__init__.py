"""Imported and exported energy: per meter by interval and local day, and per region by month."""
