"""A Django project for the tests of the integration. Settings are global, so only other processes import it."""
