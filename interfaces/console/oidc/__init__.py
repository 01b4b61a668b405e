"""Signing in with OpenID Connect. Only `provider` needs the `oidc` extra."""
