"""What an HTTP request or response means: decoding, canonical form, streams and JSON-RPC."""
