"""The stored state of a partition: its Redis checkpoint, its changelog and their headers."""
