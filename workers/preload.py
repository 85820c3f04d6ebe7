"""What the template does once, so that no worker does it again and all share the pages."""

import ctypes
import gc
import hashlib
import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any

# What nearly every agent uses.
_TOOLSETS = ("files", "search", "system", "git", "history")
_MODULES = (
    *("workers.link", "workers.runner", "workers.program", "workers.pre_commit"),
    *("catalog.viewing.excerpts", "catalog.history.diff", "difflib"),
)
_ENOUGH_IN_A_ROW = 8192  # bytes; so many come only from new pages
_ALIGNMENT = 16


def preload() -> None:
    gc.disable()  # imports make much and free nothing
    from catalog.toolset import DECLARED
    from workers.tools import load_tool

    for name in _MODULES:
        importlib.import_module(name)
    for name in _TOOLSETS:
        package = importlib.import_module(f"catalog.tools.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for spec in DECLARED.values():
        load_tool(spec.module, spec.name)
    hashlib.sha256()  # OpenSSL builds its tables at the first use
    gc.collect()
    gc.freeze()
    _fill_gaps(ctypes.pythonapi.PyObject_Malloc, range(_ALIGNMENT, 513, _ALIGNMENT))
    _fill_gaps(ctypes.CDLL(None).malloc, (4088, 1016, 248, 56, 24))


def _fill_gaps(allocate: Any, sizes: Iterable[int]) -> None:
    """A worker copies each page that it writes. So leave no free block in an old page, where its objects would go."""
    allocate.restype = ctypes.c_void_p
    for size in sizes:
        in_a_row = last = 0
        for _ in range(3000):  # whatever the allocator does
            block = allocate(size)
            in_a_row, last = in_a_row + size if 0 < block - last <= size + _ALIGNMENT else 0, block
            if in_a_row >= _ENOUGH_IN_A_ROW:
                break
