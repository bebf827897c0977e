"""What is stored: models, canonical form, redaction, files and traces."""
