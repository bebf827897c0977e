"""The plugin that pytest loads. Where retape is installed too, retape's own plugin is used.

Both distributions name their entry point `retape`, so pytest loads only the first that it finds.
"""

from importlib import metadata

_HAS_RETAPE = any(metadata.distributions(name="retape"))

pytest_plugins = ["retape.testing.plugin" if _HAS_RETAPE else "pytest_retape.shared.hooks"]
