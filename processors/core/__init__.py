"""The processor protocol, and the state table, status codes, dead letters and calendar that processors share."""
