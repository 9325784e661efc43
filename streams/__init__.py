"""The Faust worker, its delivery protocol, and the Kafka and Redis client utilities."""
