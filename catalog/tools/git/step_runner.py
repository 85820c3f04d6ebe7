"""Running the steps of a git tool that needs several sandboxes, from the daemon."""

import msgspec

from catalog.host import Host
from catalog.spec import Args, Spec
from catalog.tools.git.steps.configuring import git_config_step
from catalog.tools.git.steps.credentialed import Unsigned, git_sign_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.reading import Invocation, git_ask_step
from protocol.errors import CallError
from protocol.outcome import Fact, Outcome, Status
from protocol.text import decode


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
        return Outcome(None, last.status, notes, last.exit_code, facts=self._facts or None, wanted=last.wanted)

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

    async def sign(self, made: Outcome) -> Outcome:
        """Sign the commits that a step made, if it lists any."""
        commits = tuple(made.data.decode().split())
        return await self.attempt(git_sign_step, Unsigned(commits)) if commits else made


class StepFailed(CallError):
    """Ends a call at a failed step. The outcome is built late, so that it has the notes of any step that tidied up."""

    def __init__(self, runner: StepRunner, last: Outcome) -> None:
        super().__init__(*last.notes)
        self._runner = runner
        self._last = last

    def outcome(self) -> Outcome:
        return self._runner._closing(self._last)
