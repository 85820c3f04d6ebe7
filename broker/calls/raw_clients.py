"""A `git`, `gh` or `glab` that Exec starts has no credential, no identity and a read-only `.git`. Their tools do."""

import os
import re
from collections.abc import Iterator, Sequence

from broker.calls.call import AdmittedCall
from catalog import registry
from catalog.tools.system.execute import ExecArgs

_LACKS_RIGHTS = {
    "git": re.compile(
        r"\.git\b.*(?:Read-only file system|resource busy)|FETCH_HEAD.*Read-only|could not lock config file"
        r"|(?:Author|Committer) identity unknown|could not read (?:Username|Password)|Authentication failed"
        r"|Could not read from remote repository|fatal: unable to access"
    ),
    "gh": re.compile(r"gh auth login|GH_TOKEN|HTTP 401"),
    "glab": re.compile(r"glab auth login|GITLAB_TOKEN|401 (?:Unauthorized|\{)"),
}
_OTHER_NAMES = {"GitCheckout": "GitSwitch", "GitAm": "GitApply", "GitLsRemote": "GitFetch"}


def name_the_tool(call: AdmittedCall, output: str) -> tuple[str, ...]:
    """For a command that failed. The client may be the command itself, or one that a script started."""
    if not isinstance(call.args, ExecArgs):
        return ()
    for client, pattern in _LACKS_RIGHTS.items():
        if pattern.search(output):
            words = call.args.args if os.path.basename(call.args.command) == client else ()
            tool = next(_tools_for(client, words), None)
            way_on = f"Use {tool}, through RunChain if it is not listed" if tool else "ToolSearch finds them"
            lacks = "your credentials or identity, and cannot write `.git`" if client == "git" else "your login"
            return (
                f"A plain `{client}` runs without {lacks}. The {client.title()} tools have those rights. {way_on}.",
            )
    return ()


def _tools_for(client: str, words: Sequence[str]) -> Iterator[str]:
    """`git cherry-pick` is GitCherryPick, and `gh pr create` GhPrCreate."""
    tools = registry.load()
    for start in range(len(words)):
        for length in (1, 2):
            name = "".join(word.title().replace("-", "") for word in (client, *words[start : start + length]))
            if (name := _OTHER_NAMES.get(name, name)) in tools and not words[start].startswith("-"):
                yield name
