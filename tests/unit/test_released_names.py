"""Every Python name in a released manual is still defined in the documented module, with the documented parameters."""

import inspect
import re
from importlib import import_module

import pytest

from tests.helpers.paths import FIXTURES_DIRECTORY

RELEASED_CALLS = re.findall(r"(.+)\.(\w+)\((.*)\)", (FIXTURES_DIRECTORY / "released-names.txt").read_text())


@pytest.mark.parametrize(("module_name", "name", "parameter_list"), RELEASED_CALLS)
def test_a_released_name_is_defined_in_the_documented_module(module_name, name, parameter_list):
    definition = getattr(import_module(module_name), name)
    assert (definition.__module__, definition.__qualname__) == (module_name, name)
    if parameter_list:
        expected_parameters = parameter_list.split(", ")
        assert list(inspect.signature(definition).parameters)[: len(expected_parameters)] == expected_parameters
