"""Write results as CSV, Parquet, JSON Lines, Markdown and plots."""
