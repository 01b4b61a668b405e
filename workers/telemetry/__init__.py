"""What a worker tells the outside about itself: logs, metrics, spans and health."""
