"""`Client`, `AsyncClient` and the handles that they return."""
