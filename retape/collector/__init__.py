"""The trace store. `contract` and `redaction` need nothing from the `collector` extra."""
