"""Commands that go on after their reply. The bodies are in `broker.builtins`."""

from typing import Annotated

from catalog.rules import Between, Content, Doc, Name, Obvious, Rule, Scope, Text
from catalog.spec import Args, NoArgs
from catalog.toolset import Toolset
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.terminal import key_sequence
from protocol.text import quoted

jobs = Toolset("jobs", hint="A call that is still running after 50 s becomes a job; JobWait follows it.")


class JobArgs(Args, frozen=True):
    job: Annotated[str, Name, Obvious("The job's id.")]


@jobs.builtin(access=Access.READ, needs_no_permission=True)
def job_list(args: NoArgs) -> None:
    """List your running and recent jobs."""


class JobWaitArgs(JobArgs, frozen=True):
    pattern: Annotated[str | None, Text, Doc("Return once a line matches this regex.")] = None
    timeout_s: Annotated[float, Between(0, 86_400), Doc("One wait lasts 50 s at most.")] = 50


@jobs.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def job_wait(args: JobWaitArgs) -> None:
    """Wait for a job to end, or to print something. Returns its new output."""


@jobs.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def job_output(args: JobArgs) -> None:
    """Return a job's new output, without waiting."""


class KeyRule(Rule):
    def check(self, value: str, scope: Scope) -> str:
        if key_sequence(value) is None:
            raise Invalid(
                f"{quoted(value)} is not a key. Give one character, Ctrl-x, Alt-x, Enter, Tab, Shift-Tab, Space, Esc, "
                "Backspace, Insert, Delete, Up, Down, Left, Right, Home, End, PageUp, PageDown or F1 to F12."
            )
        return value


class JobInputArgs(JobArgs, frozen=True):
    text: Annotated[str, Content, Doc("Sent as it is: end a line with a newline.")] = ""
    keys: Annotated[tuple[str, ...], KeyRule(), Doc("Then press these on its terminal: Enter, Ctrl-C, Up, Esc.")] = ()
    close: Annotated[bool, Doc("Then close the job's input.")] = False
    pattern: Annotated[str | None, Text, Doc("Wait for this regex in the answer.")] = None
    timeout_s: Annotated[float, Between(0, 86_400), Doc("Most seconds to wait; 50 at most.")] = 10


@jobs.builtin(access=Access.RUN, slow=False)
def job_input(args: JobInputArgs) -> None:
    """Write to a job that was started with `background`, or type on its `terminal` and return the answer."""


# Ending one's own job only takes an effect away, so it needs no approval.
@jobs.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def job_stop(args: JobArgs) -> None:
    """End a job and all its processes. Returns its last output."""
