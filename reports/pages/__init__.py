"""HTML reports. Each report is a single file that loads nothing from the network."""
