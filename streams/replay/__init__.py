"""Run the agents over the history in their input topics, without joining a consumer group or using Redis."""
