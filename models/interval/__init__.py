"""Features, summaries and simulation of the load of interval meters."""
