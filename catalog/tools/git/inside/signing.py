"""Signing, in two halves: hooks run while a commit is made, so the key meets the commit only afterwards."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Mapping, Sequence

from catalog.context import Context
from catalog.tools.git.inside.diagnosis import in_progress
from catalog.tools.git.inside.repository import WorkingRepository

_SEQUENCE_STARTS = (
    "rebase-merge/onto",
    "rebase-merge/orig-head",
    "rebase-apply/onto",
    "rebase-apply/orig-head",
    "sequencer/head",
)
_IDENTITY = re.compile(r"(.*?) ?<(.*)> (-?\d+ [+-]\d+)")


def known_commits(repository: WorkingRepository, merged: Sequence[str]) -> list[str]:
    """Before the command: commits that, with their ancestors, are not this command's to sign."""
    starts = _ids_in(repository, _SEQUENCE_STARTS) or ["HEAD"]
    return list(filter(None, map(repository.commit_id, [*starts, *merged, *_ids_in(repository, ["MERGE_HEAD"])])))


def _ids_in(repository: WorkingRepository, names: Sequence[str]) -> list[str]:
    ids = []
    for name in names:
        with contextlib.suppress(OSError), open(f"{repository.gitdir}/{name}", errors="replace") as file:
            ids += re.findall(r"\b[0-9a-f]{40,64}\b", file.read())
    return ids


def branch_tips(repository: WorkingRepository) -> dict[str, str]:
    """Each branch's commit, by its full name. A branch that only stands for another is left out."""
    listing = repository.ask("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads/")
    entries = (line.split(" ") for line in listing.split("\n") if line)
    return {name: commit for name, commit, stands_for in entries if not stands_for}


def new_commits(repository: WorkingRepository, known: Sequence[str], tips_before: Mapping[str, str]) -> list[str]:
    """After it, oldest first. None until a rebase or a series is complete, since git keeps track of their ids."""
    if in_progress(repository):
        return []
    # With `rebase.updateRefs`, the branches lower in a stack have moved to new commits too.
    moved = [name for name, commit in branch_tips(repository).items() if tips_before.get(name) != commit]
    current = repository.find("symbolic-ref", "--quiet", "HEAD")
    others = [*(f"--exclude={name}" for name in (current, *moved)), "--glob=refs/*"]
    return repository.find("rev-list", "--reverse", "--topo-order", "HEAD", "--not", *known, *others, "--").split()


def sign(repository: WorkingRepository, commits: Sequence[str]) -> str:
    """Make each commit again with a signature, move the branches and HEAD along, and return HEAD's new id."""
    signed: dict[str, str] = {}
    for commit in commits:
        head, _, message = repository.read("cat-file", "commit", commit).partition(b"\n\n")
        argv, env = ["commit-tree", "--gpg-sign"], dict[str, str]()
        for line in os.fsdecode(head).split("\n"):
            field, _, value = line.partition(" ")
            if field == "tree":
                argv.append(value)
            elif field == "parent":
                argv += ["-p", signed.get(value, value)]
            elif field in ("author", "committer") and (who := _IDENTITY.fullmatch(value)):
                role = f"GIT_{field.upper()}"
                env |= {f"{role}_NAME": who[1], f"{role}_EMAIL": who[2], f"{role}_DATE": f"@{who[3]}"}
        signed[commit] = repository.read(*argv, stdin=message, env=env).decode().strip()
    current = repository.find("symbolic-ref", "--quiet", "HEAD")
    tips = {name: commit for name, commit in branch_tips(repository).items() if commit in signed and name != current}
    updates = "".join(f"update {name} {signed[old]} {old}\n" for name, old in {**tips, "HEAD": commits[-1]}.items())
    repository.read("update-ref", "-m", "sign", "--stdin", stdin=os.fsencode(updates))  # all of them or none
    return signed[commits[-1]]


def gnupg_environment(ctx: Context) -> dict[str, str]:
    """GnuPG writes to its folder even to sign, so it gets a private copy, joined to the user's agent if one runs."""
    source = ctx.env.get("GNUPGHOME", "")
    if not os.path.isdir(source):
        return {}
    copy = tempfile.mkdtemp(prefix="gpg-", dir="/tmp")
    with contextlib.suppress(shutil.Error):  # links that lead out of the sandbox
        shutil.copytree(source, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("S.*", "*.lock", ".#lk*"))
    for agent in (f"{source}-sockets/S.gpg-agent", f"{source}/S.gpg-agent"):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(agent) == 0:
                os.symlink(agent, f"{copy}/S.gpg-agent")
                break
    with open(f"{copy}/gpg.conf", "a") as options:
        options.write("\nbatch\nno-tty\npinentry-mode error\n")
    return {"GNUPGHOME": copy}
