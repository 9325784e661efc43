"""Avro serialization, and the Schema Registry client."""
