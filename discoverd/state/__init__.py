"""What outlives a restart: the state folder, and the warm start that it allows."""
