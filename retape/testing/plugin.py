"""The plugin that pytest loads where retape is installed beside it."""

from retape.testing.shared.hooks import *  # noqa: F403
