"""Limits on input, set well above real use. docs/limits.md says what happens beyond each."""

MIB = 1024 * 1024

BODY_BYTES = 256 * MIB
"""One request or response body, after decompression."""

LINE_BYTES = 768 * MIB
"""One line of a cassette or trace: two bodies at the limit, in base64."""

EVENTS = 1_000_000
"""The events of one stream."""

HEAD_BYTES = 1 * MIB
"""The request line and headers of one request."""

OUTPUT_BYTES = 1 * MIB
"""The standard output that `record --output` keeps."""

OUTPUT_MARGIN_BYTES = 16 * 1024
"""Output past the limit that is read too, so that a secret across the limit is recognised."""

NESTING = 128
"""Levels of JSON. A deeper body is handled as text."""
