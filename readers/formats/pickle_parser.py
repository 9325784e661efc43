"""Extract the literals of a pickle from its opcodes, without importing or calling anything."""

import pickletools
from typing import Any

_MAX_PICKLE_BYTES = 1 << 22
_LITERAL_OPCODE_TOKENS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES")
_CONSTANTS_BY_OPCODE = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}


def parse_pickle_literals(pickle_bytes: bytes) -> Any:
    """Return the dicts, lists, strings and numbers in `pickle_bytes`. Tuples become lists, other objects None.

    Raise `ValueError` if the pickle is corrupt or too large.

    >>> parse_pickle_literals(b"(dVmeters\\n(I1\\nI2\\ntsVzone\\ncpytz\\n_UTC\\n(tRs.")
    {'meters': [1, 2], 'zone': None}
    """
    if len(pickle_bytes) > _MAX_PICKLE_BYTES:
        raise ValueError(f"its metadata is over {_MAX_PICKLE_BYTES:,} bytes")
    stack: list[Any] = []
    mark_indices: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(pickle_bytes):
            if opcode.name == "STOP":
                break
            if opcode.name == "MARK":
                mark_indices.append(len(stack))
            elif opcode.name.endswith("PUT") or opcode.name == "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif opcode.name.endswith("GET"):
                stack.append(memo[argument])
            else:
                if pickletools.markobject in opcode.stack_before:
                    start_index = mark_indices.pop() - opcode.stack_before.index(pickletools.markobject)
                else:
                    start_index = len(stack) - len(opcode.stack_before)
                operands = stack[start_index:]
                del stack[start_index:]
                stack += [_evaluate_opcode(opcode.name, argument, operands)] * len(opcode.stack_after)
        return stack[-1]
    except (IndexError, KeyError) as error:
        raise ValueError("its metadata is corrupt") from error


def _evaluate_opcode(opcode_name: str, argument: Any, operands: list[Any]) -> Any:
    """Return the value that `opcode_name` pushes, given the inline `argument` and the popped `operands`."""
    if opcode_name in _CONSTANTS_BY_OPCODE:
        return _CONSTANTS_BY_OPCODE[opcode_name]
    if any(token in opcode_name for token in _LITERAL_OPCODE_TOKENS):
        return argument
    if "LIST" in opcode_name or "TUPLE" in opcode_name:
        return operands
    if "DICT" in opcode_name:
        return _build_dict(operands)
    if opcode_name.startswith("APPEND") and isinstance(operands[0], list):
        operands[0].extend(operands[1:])
    elif opcode_name.startswith("SETITEM") and isinstance(operands[0], dict):
        operands[0].update(_build_dict(operands[1:]))
    elif opcode_name != "DUP":
        return None
    return operands[0]


def _build_dict(items: list[Any]) -> dict[Any, Any]:
    """Return the alternating keys and values in `items` as a dict, with only the string and integer keys."""
    return {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str | int)}
