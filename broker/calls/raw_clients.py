"""Naming the tool that has the rights which a plain `git`, `gh` or `glab`, or a hook installer, lacks."""

import os
import re
from collections.abc import Iterator, Sequence

from broker.calls.call import AdmittedCall
from catalog import registry
from catalog.tools.system.execute import ExecArgs
from protocol.levels import Access

_LACKS_RIGHTS = {
    "git": re.compile(
        r"(?:fatal|error): (?:.*(?:\.git\b|FETCH_HEAD).*(?:Read-only file system|resource busy)"
        r"|could not (?:lock config file|write index|read Username|read Password)|Authentication failed"
        r"|Could not read from remote repository|unable to access)|(?:Author|Committer) identity unknown"
    ),
    "gh": re.compile(r"gh auth login|GH_TOKEN environment variable"),
    "glab": re.compile(r"glab auth login|/api/v4/\S*:\s+401|401\s+\{message"),
}
_OTHER_NAMES = {"GitCheckout": "GitSwitch", "GitAm": "GitApply", "GitLsRemote": "GitFetch"}
_HOOK = re.compile(r"\.git/hooks/[a-z-]+(?![\w.-])")


def name_the_tool(call: AdmittedCall, output: str) -> tuple[str, ...]:
    """For a command that failed. The client may be the command itself, or one that a script started."""
    for client, pattern in _LACKS_RIGHTS.items() if call.access is Access.RUN else ():
        words = _arguments_to(client, call)
        # `git stash` says nothing when it cannot lock the index.
        if pattern.search(output) or ("stash" in words and not output):
            tool = next(_tools_for(client, words), None)
            way_on = f"Use {tool}, through RunChain if it is not listed" if tool else "ToolSearch finds them"
            lacks = "your credentials or identity, and cannot write `.git`" if client == "git" else "your login"
            return (
                f"A plain `{client}` runs without {lacks}. The {client.title()} tools have those rights. {way_on}.",
            )
    return ()


def hooks_not_installed(call: AdmittedCall, output: str) -> tuple[str, ...]:
    """For any command: Husky and others exit 0 when they cannot install, and a bad commit then passes."""
    refusals = [line for line in output.lower().splitlines() if "read-only file system" in line]
    wanted_config = any("could not lock config file" in line for line in refusals)
    wanted_hook = any(_HOOK.search(line) and "remove" not in line for line in refusals)
    if wanted_config and "husky" in output and not os.path.exists(f"{call.cwd}/.husky/_/h"):
        way_on = "GitInstallHooks with manager `husky` asks the user, and installs them"
    elif wanted_hook and "pre-commit.log" in output:
        way_on = "GitInstallHooks with manager `pre-commit` asks the user, and installs them"
    elif wanted_hook or (wanted_config and "core.hookspath" in map(str.lower, _arguments_to("git", call))):
        way_on = "GitInstallHooks installs Husky's and pre-commit's; for any others, ask the user"
    else:
        return ()
    return (f"No git hooks were installed, since commands cannot write git's config or hooks. {way_on}.",)


def _arguments_to(client: str, call: AdmittedCall) -> Sequence[str]:
    """Nothing, unless the call starts this client itself."""
    args = call.args
    return args.args if isinstance(args, ExecArgs) and os.path.basename(args.command) == client else ()


def _tools_for(client: str, words: Sequence[str]) -> Iterator[str]:
    """`git cherry-pick` is GitCherryPick, and `gh pr create` GhPrCreate."""
    tools = registry.load()
    for start in range(len(words)):
        for length in (1, 2):
            name = "".join(word.title().replace("-", "") for word in (client, *words[start : start + length]))
            if (name := _OTHER_NAMES.get(name, name)) in tools and not words[start].startswith("-"):
                yield name
