"""Channels: webhooks, and chats behind the interface in `adapter.py`. All are subscribers of the outbox."""
