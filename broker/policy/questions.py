"""A question to the user, and the answer."""

from enum import StrEnum
from typing import NotRequired, TypedDict

from msgspec import Struct


class Choice(StrEnum):
    ONCE = "once"
    TOOL = "tool"  # this tool, for this agent
    WORKSPACE = "workspace"  # all that stays inside the workspace, or a host for every agent there
    NO = "no"


class Kind(StrEnum):
    CALL = "call"  # a write, a run or a remote call, which the agent's `approve` mode asks about
    PROGRAM = "program"
    PROTECTED = "protected"
    SET_ASIDE = "set_aside"
    HOST = "host"


class Question(Struct, frozen=True):
    """Ask, then make the same call again with the Answer."""

    id: str
    message: str
    answers: dict[Choice, str]
    """What each means, in the order in which they are offered."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return tuple(self.answers)


class Answer(Struct, frozen=True):
    question: str
    choice: Choice


class Waiting(TypedDict):
    """A question of any kind, as `stockade approvals --json` prints it."""

    id: str
    kind: Kind
    agent: str
    root: str
    tools: list[str]
    remote: bool
    hosts: list[str]
    programs: list[str]
    message: str
    """The agent wrote its lines that start with `| `, a command or a diff, and with `+ `, a file that was set aside."""
    choices: list[Choice]
    answers: dict[Choice, str]
    """What each of `choices` means."""
    expires_in_s: int | None
    set_aside: NotRequired[list[str]]
