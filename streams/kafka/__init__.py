"""Kafka and Redis clients, and every use of an aiokafka or Faust internal."""
