"""Imported before mitmproxy, this keeps it from loading the addons that we do not use.

`mitmproxy.addons` imports every addon, and with them Flask and an LDAP client, which doubles the
time before a recording can start. It does so for one function, which still works when asked for.
"""

import sys
from importlib.util import find_spec, module_from_spec

import mitmproxy

_NAME = "mitmproxy.addons"


def _defer() -> None:
    spec = None if _NAME in sys.modules else find_spec(_NAME)
    if spec is None or spec.loader is None:
        return
    package, loader = module_from_spec(spec), spec.loader

    def load(name: str) -> object:
        if name != "default_addons":
            raise AttributeError(name)
        loader.exec_module(package)
        return vars(package)[name]

    vars(package)["__getattr__"] = load
    sys.modules[_NAME] = vars(mitmproxy)["addons"] = package


_defer()
