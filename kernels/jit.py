"""The Numba compilation options of every kernel."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

# Numba's cache notices changes to a kernel's own file only, and these are compiled into others.
_INLINED_FILES = (
    "jit.py",
    "geometry.py",
    "vector.py",
    "micro.py",
    "native.py",
    "dense.py",
    "depthwise.py",
    "activations.py",
)
_INLINED_CHECKSUM = zlib.crc32(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in _INLINED_FILES)
)


class _RecoveringCache(FunctionCache):  # type: ignore[misc]
    """Treat a corrupt cache file as a miss, and an unwritable one as not cached."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling arbitrary bytes can raise any exception
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, for each type used, without the GIL, and cache the code on disk."""
    function.__qualname__ += f"_{_INLINED_CHECKSUM:x}"
    dispatcher = njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    # With a read-only installation and no home directory, Numba finds no cache directory.
    with suppress(RuntimeError):
        dispatcher._cache = _RecoveringCache(function)
    return cast(Function, dispatcher)


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Make ``function`` callable from kernels only, which is faster to compile than a kernel."""
    return cast(Function, register_jitable(error_model="numpy")(function))


def inline_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like ``compile_subroutine``, for a large function with one caller: LLVM compiles it once."""
    return cast(Function, njit(function, inline="always"))
