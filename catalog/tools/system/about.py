"""What an agent can ask the daemon about itself. The bodies are in `broker.builtins`."""

from typing import Annotated

from catalog.rules import Between, Doc, Name, Obvious, Text
from catalog.spec import Args, NoArgs
from catalog.tools.system import system
from protocol.levels import Access
from protocol.limits import MIB


@system.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def info(args: NoArgs) -> None:
    """Show your roots, scratch folder, permissions, toolchains and limits."""


class ToolSearchArgs(Args, frozen=True):
    query: Annotated[str, Text, Doc("Tools' names, or what you need. Without it: all names.")] = ""
    limit: Annotated[int, Between(1, 20), Obvious("Most schemas, up to 20.")] = 5


@system.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def tool_search(args: ToolSearchArgs) -> None:
    """Find tools that are not listed, with their schemas. RunChain calls them."""


class OutputArgs(Args, frozen=True):
    call: Annotated[str, Name, Doc("The id in a result's [stockade] block, or a job.")]
    offset: Annotated[int, Between(-(2**50), 2**50), Doc("First byte; negative counts from the end.")] = 0
    limit: Annotated[int | None, Between(16, MIB), Doc("Most bytes.")] = None
    pattern: Annotated[str | None, Text, Doc("Only lines that match this regex.")] = None


@system.builtin(access=Access.READ, needs_no_permission=True, everyday=True)
def output(args: OutputArgs) -> None:
    """Page or search the full output of a call that was clipped or summarised."""
