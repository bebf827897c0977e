"""A server that stores traces. `contract` and `redaction` work without the `collector` extra."""
