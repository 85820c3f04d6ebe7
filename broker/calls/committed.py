"""Finding the secrets that committed files hold, such as `postgres`. Those are no secrets, and are not masked.

Git prints the committed text in a sandbox, and the daemon searches it, so no value enters that sandbox. It is done
only once a value shows in some output, so most agents never wait for it.
"""

import asyncio
import logging
import os
import time

from broker.agents.caller import Caller
from broker.calls.admission import admit_own_step
from broker.calls.call import NOT_NEEDED
from broker.calls.execution import CallOutput, Execution, Purpose
from broker.calls.executor import Executor
from broker.store.masking import Masker, Secrets, masker_for
from catalog.tools.git.steps.reading import Invocation, git_print_step
from protocol.errors import SetupError
from protocol.limits import KIB
from protocol.workspace import is_within

_MOST_S = 15
"""What is not found by then stays masked."""
_MOST_REPOSITORIES = 8
_ALL_COMMITTED_TEXT = ("grep", "--no-color", "--no-line-number", "--no-column", "-hIF", "-e", "", "HEAD", "--")
_log = logging.getLogger(__name__)


class CommittedValues:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def needed_for(self, caller: Caller, data: bytes) -> asyncio.Task[None] | None:
        """The comparison that must end before `data` is masked, which this starts if need be."""
        secrets, findings = caller.secrets, caller.secrets.findings
        if not ((uncompared := secrets.uncompared) and masker_for(uncompared).spans(data)):
            return None
        if not findings.comparing:
            findings.comparing = asyncio.create_task(self._compare(caller, uncompared))
        return findings.comparing

    async def _compare(self, caller: Caller, secrets: Secrets) -> None:
        findings, search = caller.secrets.findings, _Search(masker_for(secrets))
        try:
            async with asyncio.timeout(_MOST_S):
                for folder in _repositories(caller):
                    call = admit_own_step(caller, git_print_step, Invocation(_ALL_COMMITTED_TEXT, folder), _MOST_S)
                    await self._executor.run(Execution(call, NOT_NEEDED, search, time.monotonic(), Purpose.TOOL_STEP))
        except (OSError, SetupError) as error:
            _log.warning("Not all committed files of %s were searched, so more may be masked: %r", caller.root, error)
        finally:
            findings.public |= search.found
            findings.compared |= secrets
            findings.comparing = None


class _Search(CallOutput):
    """Output that is searched, and not kept."""

    def __init__(self, masker: Masker) -> None:
        self.log = None
        self.found: set[bytes] = set()
        self._masker = masker
        self._last_line = b""

    def append(self, data: bytes) -> None:
        data = self._last_line + data
        self.found.update(self._masker.parts_in(data))
        self._last_line = data[-16 * KIB :].rpartition(b"\n")[2]


def _repositories(caller: Caller) -> list[str]:
    """The root, and the user's other repositories that have a file with secrets."""
    guards, files = caller.watch.guards, {secret.file for secret in caller.secrets.in_files}
    tops = (os.path.dirname(path) for path in sorted(guards.protected - guards.own_gitdirs) if path.endswith("/.git"))
    others = [top for top in tops if top != caller.root and any(is_within(file, top) for file in files)]
    return [caller.root, *others][:_MOST_REPOSITORIES]
