"""Run the examples in docstrings.

pytest's doctest collector is not used, because the collector imports each package outside the `wattsift` namespace.
"""

import doctest
from importlib import import_module

import pytest

from tests.helpers.paths import REPOSITORY_ROOT, SOURCE_PACKAGES


def find_modules_with_doctests():
    module_names = []
    for package_name in SOURCE_PACKAGES:
        for path in (REPOSITORY_ROOT / package_name).rglob("*.py"):
            if ">>> " in path.read_text():
                module_names.append(".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts))
    return sorted(module_names)


@pytest.mark.parametrize("module_name", find_modules_with_doctests())
def test_docstring_examples_produce_their_documented_output(module_name):
    result = doctest.testmod(import_module(f"wattsift.{module_name}"))
    assert result.attempted > 0
    assert result.failed == 0
