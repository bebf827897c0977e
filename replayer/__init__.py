"""The offline side: matching, the replay server, diff and checks."""
