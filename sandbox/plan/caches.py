"""Writable grants: at their usual paths, but backed by folders of Stockade's own."""

import os
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from protocol.errors import SetupError
from protocol.workspace import is_within
from sandbox.plan.layout import resolve
from sandbox.plan.model import Exposure, Request, View
from sandbox.plan.templates import expand


def views(request: Request, env: Mapping[str, str], home: str, roots: Sequence[str]) -> list[View]:
    """Creates the backing folders. `home` has its links resolved."""
    found: list[View] = []
    for path in sorted(_wanted(request, env, home)):
        real = resolve(path)
        # One inside a root or another cache is writable already, and its parent could swap it for a link.
        if any(is_within(real, other) for other in (*roots, *(resolve(view.path) for view in found))):
            continue
        if request.cache_store:
            name = real.removeprefix(home + "/")
            source = f"{resolve(request.cache_store)}/{quote(os.fsencode(name), safe='')}"
        elif is_within(real, home) and not any(is_within(real, own) for own in request.private):
            source = real
        else:
            continue
        try:
            os.makedirs(source, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot create the cache folder {source}: {error.strerror}.") from None
        found.append(View(path, Exposure.WRITE, None if source == real else source))
    return found


def _wanted(request: Request, env: Mapping[str, str], home: str) -> set[str]:
    paths = set()
    for template in request.grants.caches:
        if (path := expand(template, env)) is None:
            continue
        real = resolve(path)
        if template.startswith("$"):
            # Where the user moved a cache is not the tool's fault.
            if not is_within(home, real) and real != "/tmp":
                paths.add(path)
        elif real != home and (is_within(real, home) or is_within(path, expand("~", env) or home)):
            paths.add(path)
        else:
            raise SetupError(
                f"The writable grant {template} is not beneath the home folder. Use a path like ~/.cache/x."
            )
    return paths
