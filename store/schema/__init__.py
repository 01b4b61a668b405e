"""The tables as they are today, their revision, and the roles and locks that guard them."""
