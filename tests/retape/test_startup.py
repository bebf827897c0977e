import re
import sys

import pytest

from retape import startup


@pytest.mark.parametrize("name", startup._DEFERRED)
def test_each_deferred_module_exists(name):
    assert getattr(startup, name).__name__ == startup._DEFERRED[name]


def test_a_lazy_pattern_compiles_when_it_is_first_used():
    pattern = startup.lazy_pattern("(")
    with pytest.raises(re.error):
        pattern.match("")
    assert startup.lazy_pattern("a(b)", re.IGNORECASE).search("cAB")[1] == "B"


def test_every_lazy_pattern_of_a_module_compiles():
    for name in startup._DEFERRED:
        getattr(startup, name)
    modules = [module for name, module in sys.modules.items() if name.startswith("retape.")]
    values = [value for module in modules for value in vars(module).values()]
    patterns = [value for value in values if type(value) is startup._LazyPattern]
    assert len(patterns) > 100
    assert all(pattern.groups >= 0 for pattern in patterns)  # Reading `groups` compiles it.
