"""How kernels are compiled, and the few machine operations that Numba does not spell.

Kernels work on arrays of 64-bit words; a float travels as its bits. They take plain arrays, and leave large
allocations to NumPy, which keeps both their calls and their compilation quick.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from muntin.turns import give_way

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_F = TypeVar("_F", bound=Callable[..., Any])
_WORD = ir.IntType(64)
_BRIEF = 1 << 13
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_STEP_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def kernel(function: _F) -> _F:
    """Compile on first use and cache on disk. Without reference counts a kernel cannot allocate, but calls are free."""
    return cast(_F, njit(cache=True, nogil=True, **_OPTIONS)(function))


def brief_kernel(function: _F) -> _F:
    """A kernel that keeps the GIL, unless it calls `let_go`.

    Beside a busy thread, getting the GIL back takes a millisecond: far longer than all the kernels of a small read.
    """
    return cast(_F, njit(cache=True, **_OPTIONS)(function))


def step(function: _F) -> _F:
    """A part of a kernel, never called from Python."""
    return cast(_F, njit(**_STEP_OPTIONS)(function))


def _operation(signature: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit(builder, *args)

    def unary(typer: Any, a: Any) -> Any:
        return signature, generate

    def binary(typer: Any, a: Any, b: Any) -> Any:
        return signature, generate

    return intrinsic(unary if len(signature.args) == 1 else binary)


_int, _float = types.int64, types.float64

as_float = _operation(_float(_int), lambda builder, word: builder.bitcast(word, ir.DoubleType()))
as_word = _operation(_int(_float), lambda builder, value: builder.bitcast(value, _WORD))
peek = _operation(_int(_int), lambda builder, at: builder.load(builder.inttoptr(at, _WORD.as_pointer()), align=1))
swap_bytes = _operation(_int(_int), lambda builder, word: builder.bswap(word))
count_ones = _operation(_int(_int), lambda builder, word: builder.ctpop(word))
leading_zeros = _operation(_int(_int), lambda builder, word: builder.ctlz(word, ir.IntType(1)(0)))
variable = _operation(_int(_int), lambda builder, word: word)
"""A constant as a plain integer. Given as it is, it would have a kernel compiled for that value alone."""
shift_right = _operation(_int(_int, _int), lambda builder, word, bits: builder.lshr(word, bits))
"""`>>` for a word read as unsigned."""
plus = _operation(_int(_int, _int), lambda builder, a, b: builder.add(a, b))
"""`+` that may wrap around. Numba's own promises the compiler that it never does."""
times = _operation(_int(_int, _int), lambda builder, a, b: builder.mul(a, b))
"""`*` that may wrap around."""


def _prefetch(typer: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, flag = context.make_array(words)(context, builder, args[0]).data, ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [data.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.gep(data, [args[1]]), flag(0), flag(3), flag(1)])

    return types.void(words, _int), generate


prefetch: Callable[..., Any] = intrinsic(_prefetch)
"""Ask for `words[index]` ahead of its use. Any index is safe."""


_save_thread: Any = types.ExternalFunction("PyEval_SaveThread", types.intp())
_restore_thread: Any = types.ExternalFunction("PyEval_RestoreThread", types.void(types.intp))


@step
def let_go(work: int) -> int:
    """Release the GIL if there are many rows or words to work through. Pass the result to `take_back`."""
    return _save_thread() if work > _BRIEF else 0


@step
def take_back(thread: int) -> None:
    if thread:
        _restore_thread(thread)


def empty(size: int) -> Ints:
    """Room for a kernel's output. Every step of long work begins with this, so it is where reads get ahead."""
    give_way()
    return np.empty(size, np.int64)


def zeros(size: int) -> Ints:
    return np.zeros(size, np.int64)
