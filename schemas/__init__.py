"""The record types of the topics, the topic names and the user-facing errors."""
