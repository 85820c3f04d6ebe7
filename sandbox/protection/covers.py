"""What a sandbox shows in place of each hidden file, and of each git config that holds a login."""

from collections.abc import Iterator

from protocol.grants import GitMode
from protocol.levels import Level
from sandbox.git.layout import within_any
from sandbox.plan.model import Exposure, ProtectedPaths, Request, View


def hiding_views(request: Request, guards: ProtectedPaths) -> Iterator[View]:
    stand_ins = {one.path: one.content for one in guards.stand_ins}
    own = {file.path: file.content for file in guards.own_files}
    # File tools refuse a hidden file, and git by itself has no use for a stand-in.
    reads_settings = request.runs_project_code or (request.runs_commands and not request.grants.git)
    shown = guards.exposed_by(request.expose)
    if request.grants.git:
        shown |= guards.stored_by_git
    if request.grants.git and request.grants.has_credentials and not request.runs_project_code:
        shown |= guards.hidden - stand_ins.keys() - own.keys()  # the user's config may name a key in the repository
    if request.runs_project_code:
        shown |= guards.left_to_commands
    for path in guards.hidden - shown:
        if path in own:
            # A copy, so that a command never sees a secret that the user adds to the file while it runs.
            yield from [View(path, Exposure.TEXT, content=own[path])] * request.runs_commands
        elif reads_settings and path in stand_ins:
            yield View(path, Exposure.STAND_IN, content=stand_ins[path])
        else:
            yield View(path, Exposure.MASKED)
    yield from (View(path, Exposure.MASKED) for path in _closed_channels(request, guards))
    if request.grants.git < GitMode.CONFIG:  # the others write the config or use its logins, and run no project code
        for path in stand_ins.keys() - guards.hidden:
            if not within_any(path, request.opened) and path not in request.expose:
                yield View(path, Exposure.STAND_IN, content=stand_ins[path])


def _closed_channels(request: Request, guards: ProtectedPaths) -> set[str]:
    """Nothing tells whose a pipe is, so it stays open where commands can make one."""
    if not request.runs_commands or request.grants.has_credentials:  # the user's agent or engine may be there
        return set()
    writable = () if request.read_only or request.level is Level.READONLY else request.workspace.writable_roots
    # The other tools open no pipe, and must see that it is one to say so. Git runs the project's filters.
    may_open = request.runs_project_code or request.grants.git
    pipes = (path for path in guards.pipes if may_open and not within_any(path, writable))
    return {path for path in (*guards.sockets, *pipes) if not within_any(path, request.allow_sockets)}
