"""Settings of glibc's allocator (mallopt(3)). They last as long as the process, so only commands make them."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_KEPT_BYTES = 1 << 30


def share_one_heap() -> None:
    """glibc gives each thread a heap, and keeps what is freed in each: a quarter of the memory, over a folder."""
    _set(_M_ARENA_MAX, 1)


def reuse_large_blocks() -> None:
    """XLA frees a step's scratch space, and glibc hands it back. Faulting it in again takes a quarter of a step."""
    share_one_heap()  # a thread's own heap cannot hold a block of over 64 MB
    _set(_M_MMAP_MAX, 0)
    _set(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def _set(parameter: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(parameter, value)
