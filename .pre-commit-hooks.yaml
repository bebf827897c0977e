- id: retape-secrets
  name: look for secrets in retape cassettes
  description: Fails when a cassette holds a secret. With the argument --fix, redacts it in place.
  entry: retape check --secrets
  language: python
  files: (?i)\.jsonl$
