"""The launcher of local Kafka and Redis servers, and the deployment files."""
