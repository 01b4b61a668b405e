"""What the integrations of AI agent frameworks share. Users import its names from one of those."""
