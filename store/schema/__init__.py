"""The tables, views and row types, the schema's revision, and the roles and locks that guard it."""
