"""A question to the user about a call, and the answer."""

from enum import StrEnum

from msgspec import Struct


class Choice(StrEnum):
    ONCE = "once"
    TOOL = "tool"  # this tool, for this agent
    WORKSPACE = "workspace"  # all that stays inside the workspace
    NO = "no"


class Question(Struct, frozen=True):
    """Nothing has happened yet. Ask, then make the same call again with the Answer."""

    id: str
    message: str
    choices: tuple[Choice, ...]


class Answer(Struct, frozen=True):
    question: str
    choice: Choice
