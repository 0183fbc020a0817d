"""The one place that sets numba's options."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, cached on disk and without the GIL. Nothing checks array bounds."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """As `kernel`, but free to reorder floating-point sums so that they vectorise."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def inline(function: Function) -> Function:
    """A small step of a kernel's inner loop, where a call would cost more than the work."""
    return _compile(function, forceinline=True, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    function.__qualname__ += _cache_suffix(cast(FunctionType, function))
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no writable folder: compile in each process instead
        compiled.enable_caching()
    return cast(Function, compiled)


def _cache_suffix(function: FunctionType) -> str:
    """Numba watches only a kernel's own file, so its cache is also named after the kernels it imports."""
    imported = [
        f"{value.__qualname__}{os.stat(value.py_func.__code__.co_filename).st_mtime_ns}"
        for value in function.__globals__.values()
        if hasattr(value, "py_func") and value.__module__ != function.__module__
    ]
    checked = "_checked" if os.environ.get("NUMBA_BOUNDSCHECK") else ""
    return checked + (f"_{zlib.crc32(''.join(imported).encode()):x}" if imported else "")
