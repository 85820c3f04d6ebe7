"""The comments that gh and glab leave out or cut short, read whole from the API."""

import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from catalog.tools.forge.client import Client
from protocol.errors import CallError
from protocol.outcome import Outcome, Status

_RESOLVED = """query($owner: String!, $name: String!, $number: Int!, $endCursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewThreads(first: 100, after: $endCursor) {
    pageInfo { hasNextPage endCursor } nodes { isResolved comments(first: 1) { nodes { databaseId } } }
} } } }"""


def with_comments(view: Outcome, heading: str, read: Callable[[str], Iterable[str]]) -> Outcome:
    """`read` is given the number that the view shows. The view is kept if that fails."""
    if view.status is not Status.OK:
        return view
    number = re.search(r"^number:\t(\d+)$", view.text or "", re.MULTILINE)
    try:
        threads = "\n".join(read(number[1] if number else ""))
    except CallError as error:
        failed = error.outcome()
        notes = (f"The {heading.lower()} could not be read.", *failed.notes, *view.notes)
        return Outcome(view.text, failed.status, notes)
    view.text = f"{view.text}\n{heading}:\n{threads or 'None.'}\n"
    return view


def github_threads(gh: Client, number: str) -> Iterable[str]:
    threads: dict[int, list[Any]] = {}
    for comment in gh.items(f"repos/{gh.project.base.slug}/pulls/{number}/comments?per_page=100"):
        threads.setdefault(comment.get("in_reply_to_id") or comment.get("id"), []).append(comment)
    resolved = _resolved(gh, number) if threads else set()
    for key, thread in threads.items():
        first = thread[0]
        prefix = "original_" * (not first.get("line"))  # the code has changed since
        lines = "-".join(str(first[name]) for name in (f"{prefix}start_line", f"{prefix}line") if first.get(name))
        is_outdated = bool(prefix) and first.get("subject_type") != "file"
        marks = {"old side": first.get("side") == "LEFT", "outdated": is_outdated, "resolved": key in resolved}
        code = "".join(f"{line}\n" for line in (first.get("diff_hunk") or "").split("\n")[-1:] if line)
        yield _place(first.get("path"), lines, marks) + code + _said(thread, "user", "login")


def _resolved(gh: Client, number: str) -> set[int]:
    """The first comments of resolved threads. Only GraphQL knows them, and only REST can page a long thread."""
    owner, name = gh.project.base.slug.split("/")
    fields = (f"--raw-field={field}" for field in (f"query={_RESOLVED}", f"owner={owner}", f"name={name}"))
    pages = gh.items("graphql", *fields, f"--field=number={number}")
    found = (page["data"]["repository"]["pullRequest"]["reviewThreads"] for page in pages)
    threads = (thread for one in found if one for thread in one["nodes"])
    return {first["databaseId"] for thread in threads if thread["isResolved"] for first in thread["comments"]["nodes"]}


def gitlab_threads(glab: Client, path: str) -> Iterable[str]:
    """`path` leads to discussions, or to single notes."""
    for item in glab.items(f"projects/{quote(glab.project.base.slug, safe='')}/{path}per_page=100"):
        if thread := [note for note in item.get("notes", [item]) if not note.get("system")]:
            at = thread[0].get("position") or {}
            marks = {"old side": at.get("old_line") and not at.get("new_line"), "resolved": thread[0].get("resolved")}
            place = _place(at.get("new_path"), at.get("new_line") or at.get("old_line"), marks)
            yield place + _said(thread, "author", "username")


def _place(path: str | None, lines: object, marks: dict[str, Any]) -> str:
    where = ":".join(str(part) for part in (path, lines) if part)
    return " ".join(["--", *filter(None, [where]), *(f"[{mark}]" for mark, holds in marks.items() if holds)]) + "\n"


def _said(thread: list[Any], author: str, name: str) -> str:
    return "".join(
        f"{(it.get(author) or {}).get(name, 'ghost')}, {it.get('created_at', '')[:10]}:\n{it.get('body')}\n"
        for it in thread
    )
