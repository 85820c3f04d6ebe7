"""What passes between a front and the service for one `tools/call`."""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct

from broker.policy.questions import Answer
from protocol.outcome import Fact, Image, Status


class Asker(Enum):
    """Whether the user can be asked through the client."""

    NOBODY = auto()
    CLIENT = auto()  # the service may return a Question
    SDK_PATH = auto()  # the service raises NeedsAsking, and the SDK's exchange goes on with the call


class Exchange(Struct, frozen=True):
    asker: Asker = Asker.NOBODY
    answer: Answer | None = None
    progress: Callable[[str], None] | None = None
    """Told what a long call is doing, a few times a second at most. Must not block."""
    waits_to_end: bool = False
    """The caller has no timeout of its own, so a long call does not become a job."""
    asked: str = ""
    """The id of the question that the call comes back from, for one that brings no answer."""
    keeps_forms: bool = False
    """Its client waits at a form until its user comes, even if the form is withdrawn."""

    @property
    def question(self) -> str:
        return self.answer.question if self.answer else self.asked


class Reply(Struct):
    """Every string is valid Unicode and safe to print."""

    status: Status
    text: str
    """The first content block."""
    remarks: str
    """The last content block, which starts with `[stockade]`; empty if there is none."""
    facts: dict[str, Fact]
    """`_meta["stockade/run"]`."""
    image: Image | None = None
    data: bytes = b""
    """The outcome's data, for a `stockade` command that asks for it. No MCP client gets it."""


class NeedsAsking(Exception):
    """The call needs approval, and this path cannot ask for it."""


class UnknownTool(Exception):
    """JSON-RPC error -32602, with this message."""
