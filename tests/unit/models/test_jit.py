"""Contract tests for the private numba options in `models.jit`. A test fails if numba removes or ignores an option.

Every test defines new functions, because a dispatcher caches the first compilation result.
"""

import re

import numpy as np
import pytest
from numba import float64, njit
from numba.core.errors import NumbaError

from wattsift.models.jit import jit_fastmath, jit_inline, jit_inline_with_alloc, jit_internal, jit_no_alloc

ALL_DECORATORS = [jit_internal, jit_inline_with_alloc, jit_fastmath, jit_no_alloc, jit_inline]
ALLOCATING_DECORATORS = [jit_internal, jit_inline_with_alloc, jit_fastmath]
NON_ALLOCATING_DECORATORS = [jit_no_alloc, jit_inline]
INLINING_DECORATORS = [jit_inline_with_alloc, jit_fastmath, jit_inline]
NON_INLINING_DECORATORS = [jit_internal, jit_no_alloc]


def compile_to_llvm_ir(decorator):
    """Return the LLVM IR of a scalar function that is compiled with `decorator`, and the function's mangled name."""

    def double_value(value):
        return 2 * value

    dispatcher = decorator(double_value)
    dispatcher.compile((float64,))
    mangled_name = dispatcher.overloads[(float64,)].fndesc.mangled_name
    return dispatcher.inspect_llvm((float64,)), mangled_name


def list_defined_functions(decorator):
    llvm_ir, _ = compile_to_llvm_ir(decorator)
    return re.findall(r'^define [^@]*@"?([\w.$]+)', llvm_ir, re.MULTILINE)


def get_function_attributes(decorator):
    llvm_ir, mangled_name = compile_to_llvm_ir(decorator)
    attribute_group = re.search(rf'^define [^@]*@"?{re.escape(mangled_name)}"?\(.* (#\d+)', llvm_ir, re.MULTILINE)[1]
    return re.search(rf"^attributes {attribute_group} = {{(.*)}}", llvm_ir, re.MULTILINE)[1].split()


@pytest.mark.parametrize("decorator", ALL_DECORATORS)
@pytest.mark.parametrize("wrapper_prefix", ["_ZN7cpython", "cfunc."], ids=["no_cpython_wrapper", "no_cfunc_wrapper"])
def test_wrapper_is_not_generated(decorator, wrapper_prefix):
    # The first assertion checks that `wrapper_prefix` still identifies numba's wrapper.
    assert any(name.startswith(wrapper_prefix) for name in list_defined_functions(njit))
    function_names = list_defined_functions(decorator)
    assert function_names
    assert not any(name.startswith(wrapper_prefix) for name in function_names)


@pytest.mark.parametrize("decorator", INLINING_DECORATORS)
def test_forceinline_sets_the_alwaysinline_attribute(decorator):
    assert "alwaysinline" in get_function_attributes(decorator)


@pytest.mark.parametrize("decorator", NON_INLINING_DECORATORS)
def test_alwaysinline_attribute_is_absent_without_forceinline(decorator):
    assert "alwaysinline" not in get_function_attributes(decorator)


@pytest.mark.parametrize("decorator", NON_ALLOCATING_DECORATORS)
def test_allocation_fails_to_compile_without_nrt(decorator):
    @decorator
    def sum_ones(element_count):
        return np.ones(element_count).sum()

    @njit
    def run_kernel(element_count):
        return sum_ones(element_count)

    # The next test compiles the same function with NRT, so only the allocation can cause the error.
    with pytest.raises(NumbaError, match="ones"):
        run_kernel(3)


@pytest.mark.parametrize("decorator", ALLOCATING_DECORATORS)
def test_nrt_remains_enabled_when_the_caller_disables_it(decorator):
    @decorator
    def sum_ones(element_count):
        return np.ones(element_count).sum()

    @jit_no_alloc
    def call_without_nrt(element_count):
        return sum_ones(element_count)

    @njit
    def run_kernel(element_count):
        return call_without_nrt(element_count)

    assert run_kernel(3) == 3
