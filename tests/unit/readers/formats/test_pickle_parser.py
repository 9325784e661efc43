"""Extraction of the literals in a pickle."""

import pickle
from datetime import UTC, datetime

import pytest

from wattsift.readers.formats.pickle_parser import parse_pickle_literals


class FunctionCallPayload:
    def __reduce__(self):
        return str, ("called",)


@pytest.mark.parametrize("protocol", range(6))
def test_literals_are_returned_and_other_objects_become_none(protocol):
    value = {"a": [1, 2.5, True, None, "é"], 2: {"b": (1, 2)}, "c": FunctionCallPayload(), "d": datetime.now(UTC)}
    expected_literals = value | {2: {"b": [1, 2]}, "c": None, "d": None}
    assert parse_pickle_literals(pickle.dumps(value, protocol)) == expected_literals
