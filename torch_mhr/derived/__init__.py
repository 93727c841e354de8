"""Features as edges that a walker can take: mentions, similar entities and attribute values."""
