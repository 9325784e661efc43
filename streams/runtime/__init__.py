"""Partition tasks, their recovery, and the health and metrics of a worker."""
