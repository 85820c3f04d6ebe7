"""Running the steps of a git tool that needs several sandboxes, from the daemon."""

import contextlib
from collections.abc import AsyncIterator, Sequence

import msgspec

from catalog.host import Host
from catalog.spec import Args, Spec
from catalog.tools.files.snapshot import SealArgs, SnapshotArgs, undo_seal, undo_snapshot
from catalog.tools.git.steps.configuring import git_config_step
from catalog.tools.git.steps.credentialed import Unsigned, git_sign_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.losses import git_ignored_in_the_way_step
from catalog.tools.git.steps.reading import Invocation, git_ask_step
from protocol.errors import CallError
from protocol.outcome import Fact, Outcome, Status
from protocol.text import decode, quoted


class StepRunner:
    """Runs one call's steps in order and gathers their notes. The first that fails ends the call."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.notes: list[str] = []
        self._facts: dict[str, Fact] = {}

    def done(self, text: str = "") -> Outcome:
        if text:
            self.host.emit(f"{text}\n".encode())
        return self._closing(Outcome(exit_code=0))

    def _closing(self, last: Outcome) -> Outcome:
        notes = tuple(dict.fromkeys(self.notes))
        return Outcome(None, last.status, notes, last.exit_code, facts=self._facts or None)

    def _collect(self, outcome: Outcome) -> Outcome:
        self.notes += outcome.notes
        self._facts |= outcome.facts or {}
        return outcome

    def stop(self, outcome: Outcome, *notes: str) -> "StepFailed":
        self.notes += notes
        return StepFailed(self, outcome)

    async def attempt(self, tool: Spec, args: Args, *, quiet: bool = False) -> Outcome:
        """A step whose failure the caller deals with. A timeout or a refusal ends the call."""
        outcome = self._collect(await self.host.step(tool, args, quiet=quiet))
        if outcome.status not in (Status.OK, Status.FAILED):
            raise self.stop(outcome)
        return outcome

    async def step(self, tool: Spec, args: Args, *, quiet: bool = False) -> Outcome:
        outcome = await self.attempt(tool, args, quiet=quiet)
        if outcome.status.is_error:
            if quiet and outcome.text:
                self.host.emit(outcome.text.encode())
            raise self.stop(outcome)
        return outcome

    async def ask(self, *argv: str, folder: str = ".") -> str:
        outcome = await self.attempt(git_ask_step, Invocation(argv, folder))
        if outcome.status.is_error:
            self.host.emit(outcome.data)
            raise self.stop(outcome)
        return decode(outcome.data).removesuffix("\n")

    async def find(self, *argv: str, folder: str = ".") -> str:
        """The output, or nothing if git fails."""
        outcome = await self.attempt(git_ask_step, Invocation(argv, folder))
        return "" if outcome.status.is_error else decode(outcome.data).removesuffix("\n")

    async def paths(self, tool: Spec, args: Args) -> list[str]:
        return msgspec.json.decode((await self.step(tool, args)).data, type=list[str])

    async def configure(self, *argv: str, folder: str = ".") -> None:
        await self.step(git_config_step, Invocation(argv, folder))

    async def work(self, work: Work) -> None:
        made = await self.attempt(git_work_step, work)
        if made.data and (signed := await self.sign(made)).status.is_error:
            raise self.stop(signed, "The new commits were made, but are not signed.")
        if made.status.is_error:
            raise self.stop(made)

    async def check_out(self, tool: str, work: Work) -> None:
        """For work that git refuses where it would lose something, unless that is an ignored file."""
        ignored = await self.paths(git_ignored_in_the_way_step, Invocation(work.touches, work.folder))
        async with self.recording(tool, ignored):
            await self.work(work)
            if ignored:
                self.notes.append(f"Tracked files took the place of ignored ones, such as {quoted(ignored[0])}.")

    async def sign(self, made: Outcome) -> Outcome:
        """Sign the commits that a step made, if it lists any."""
        commits = tuple(made.data.decode().split())
        return await self.attempt(git_sign_step, Unsigned(commits)) if commits else made

    @contextlib.asynccontextmanager
    async def recording(self, tool: str, paths: Sequence[str], *, no_undo: bool | None = None) -> AsyncIterator[None]:
        """Let Undo bring back what the block discards from these files. None is for a tool that has no `no_undo`."""
        if no_undo or not paths:
            yield
            return
        snapshot = await self.snapshot(tool, paths)
        if snapshot.status is Status.LIMIT and no_undo is None:
            snapshot.notes = (
                f"This would discard more than Undo can record (limits.undo_change_bytes), such as {quoted(paths[0])}. "
                "Nothing was changed. First move the large files away, or delete them.",
            )
        if self._collect(snapshot).status.is_error:
            raise self.stop(snapshot)
        try:
            yield
        finally:
            self._collect(await self.seal(snapshot))

    async def snapshot(self, tool: str, paths: Sequence[str]) -> Outcome:
        return await self.host.step(undo_snapshot, SnapshotArgs(tool, tuple(paths)), quiet=True)

    async def seal(self, snapshot: Outcome) -> Outcome:
        return await self.host.step(undo_seal, SealArgs(snapshot.data.decode()), quiet=True)


class StepFailed(CallError):
    """Ends a call at a failed step. The outcome is built late, so that it has the notes of any step that tidied up."""

    def __init__(self, runner: StepRunner, last: Outcome) -> None:
        super().__init__(*last.notes)
        self._runner = runner
        self._last = last

    def outcome(self) -> Outcome:
        return self._runner._closing(self._last)
