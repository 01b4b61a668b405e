"""Running durable functions. `docs/internals/functions.md` explains how the parts fit together."""
