"""Typed, versioned events and their hash chain."""
