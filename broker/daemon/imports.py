"""Loading the daemon's code, which is most of what its start costs."""

import contextlib
import gc
import importlib.util
import sys
from collections.abc import Iterator

_GATHERING_PACKAGES = ("mcp", "mcp.server")
"""Their `__init__` imports all of the SDK, with its client and its OAuth, of which the daemon uses a part."""


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Import `broker.daemon.process` inside this, in a process that has not yet imported the SDK."""
    gc.disable()  # imports make much and free little
    import pydantic

    pydantic.BaseModel.model_config["defer_build"] = True  # the SDK has hundreds of models, and a session needs few
    for name in _GATHERING_PACKAGES:
        _put_off_init(name)
    yield
    gc.freeze()
    gc.enable()


def _put_off_init(name: str) -> None:
    """Let a package's modules be imported without running its `__init__`, until a name from that is wanted."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    loader, package = spec.loader, importlib.util.module_from_spec(spec)

    def run_init(wanted: str) -> object:
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, wanted)

    vars(package)["__getattr__"] = run_init
    sys.modules[name] = package
    if parent := name.rpartition(".")[0]:
        setattr(sys.modules[parent], name.rpartition(".")[2], package)
