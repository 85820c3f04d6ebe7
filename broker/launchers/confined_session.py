"""One `stockade run` of a confined client: where it works, its sandbox, and the one agent that it is."""

import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from msgspec.structs import replace

from broker.client.requests import introduce
from broker.connect.entry import CLIENT_VARIABLE
from broker.connect.server_flags import ServerFlags
from broker.launchers.confinement import worktree
from broker.launchers.confinement.guards import follow_guards, scan_guards
from broker.launchers.confinement.sandbox import ClientSandbox, workspace_of
from broker.launchers.plan import Launch, Request
from broker.link.connection import SESSION_VARIABLE
from broker.policy.roots import CHECKOUT
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.text import one_line
from sandbox.plan.model import ProtectedPaths


class ConfinedSession:
    def __init__(
        self,
        launcher: ModuleType,
        request: Request,
        server: ServerFlags,
        root: str,
        reads: Sequence[str],
        writes: Sequence[str],
        *,
        is_trial: bool,
    ) -> None:
        """Makes the client's worktree and starts the daemon, unless `is_trial`. Raises SetupError."""
        follows_client, session = server.flags.get("root") == CHECKOUT, os.urandom(4).hex()
        self._env = {CLIENT_VARIABLE: request.client.name, SESSION_VARIABLE: session}
        checkout = server.roots.checkout(launcher.folder(request) or os.getcwd())
        own_worktree, request = launcher.own_worktree(request, checkout or root)
        if own_worktree and not (checkout and follows_client):
            raise SetupError(
                "The client's own --worktree needs a git checkout, and no --root or --worktree of Stockade's."
            )
        if own_worktree and checkout and not is_trial:
            for note in worktree.make(own_worktree, checkout, server.policy(root=checkout).hide):
                print(one_line(note), file=sys.stderr)
            os.chdir(own_worktree.folder)
            root = os.environ["PWD"] = os.getcwd()
        if follows_client:
            server.flags["root"] = root
        self.policy = policy = server.policy()

        self._news: Iterator[ProtectedPaths] = iter(())
        if is_trial:
            policy = policy if os.path.isdir(policy.root) else replace(policy, root=policy.named_root)
            guards = scan_guards(workspace_of(policy), policy)
        else:
            agent = introduce(request.agent, server.flags, f"{request.client.name}#{session}")
            guards = next(news := follow_guards(Home.current(), agent))
            self._news = news
        own = launcher.own_files(request)
        # A file that the user names to the client, such as its settings or an image.
        named = filter(os.path.isfile, (word.rpartition("=")[2] for word in request.arguments))
        own = replace(own, reads=(*own.reads, *map(os.path.abspath, named)))
        reads, writes = server.client_paths(reads, writes, policy)
        self._sandbox = ClientSandbox(request.client.name, own, policy, guards, reads, writes)
        self.request = replace(request, sandbox=self._sandbox)

    def run(self, launch: Launch) -> tuple[int, list[str]]:
        """The client's exit code, and what to tell the user."""
        server = (self.request.stdio_command(client_asks=launch.client_asks), {**os.environ, **self._env})
        argv = [self.request.program, *launch.arguments]
        return self._sandbox.run(argv, launch.env, launch.files, server, self._news)
