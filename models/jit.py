"""numba decorators for functions that only compiled code calls.

`no_cpython_wrapper`, `no_cfunc_wrapper`, `_nrt` and `forceinline` are private options of numba.
tests/unit/models/test_jit.py has a contract test for each.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# `vars(np)` hides the NumPy scalar types from the type checker, so that their results can be typed as `int`.
to_int64: Callable[[Any], int] = vars(np)["int64"]
"""Cast a narrow or unsigned integer to int64. In compiled code, `int` keeps the argument's type."""
to_uint64: Callable[[Any], int] = vars(np)["uint64"]
"""Cast an integer to uint64."""

_INTERNAL_OPTIONS: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": True,  # If unset, it is inherited from the caller, which may have disabled numba's runtime (NRT).
}


def jit_internal(function: FunctionT, **options: Any) -> FunctionT:
    """Compile `function` without the wrappers that Python and C callers need, which shortens compilation.

    Only compiled code may call the result. `options` are passed to `numba.njit`.
    """
    dispatcher: Any = njit(**_INTERNAL_OPTIONS | options)(function)
    return dispatcher


def jit_inline_with_alloc(function: FunctionT) -> FunctionT:
    """Compile `function` with `jit_internal` and forced inlining. `function` may allocate arrays.

    Use this decorator for every function on the call path from a cached kernel to a `jit_fastmath` function.
    """
    return jit_internal(function, forceinline=True)


def jit_fastmath(function: FunctionT) -> FunctionT:
    """Compile `function` with `jit_internal`, inline it, and allow LLVM to reorder its floating-point sums.

    Only a cached kernel or a `jit_inline_with_alloc` function may call the result. Each copy that numba links may use a
    different summation order. A process that has just compiled would call the first copy, and one that loads the cache
    would call the last, so the only copy that runs must be the one inlined into the kernel.
    """
    return jit_internal(function, fastmath=True, forceinline=True)


def jit_no_alloc(function: FunctionT) -> FunctionT:
    """Compile `function` with `jit_internal` but without reference counting, which makes calls faster.

    `function` can't allocate arrays, and division by zero follows NumPy's rules instead of raising.
    """
    return jit_internal(function, _nrt=False, error_model="numpy")


def jit_inline(function: FunctionT) -> FunctionT:
    """Compile `function` as `jit_no_alloc` does, and inline it into its callers.

    Use this decorator for a function that runs for every reading, because passing a tuple of arrays to a call is slow.
    """
    return jit_internal(function, _nrt=False, error_model="numpy", forceinline=True)
