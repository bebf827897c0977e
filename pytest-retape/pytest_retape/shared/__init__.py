"""The code of both pytest plugins, for Python 3.10 or newer.

This folder installs as `pytest_retape.shared` and as `retape.testing.shared`. It imports only the
standard library, pytest, and the module `backend` of the package that holds it.
"""
