"""The arguments that forge tools share, and how they become flags."""

from typing import Annotated, Literal

from catalog.paging import Offset
from catalog.rules import Between, Content, Doc, Grammar, Text
from catalog.spec import Args

# None of these can hold a URL, which would choose the host that is sent the token.
_REPOSITORY = Grammar(
    "a repository, such as `owner/name` or `host/owner/name`",
    r"(?a)\w[\w.-]*(?::\d+)?(?:/(?!\.\.?(?:/|$))[\w.-]+)+",
)
BranchName = Grammar("a number, a branch or `owner:branch`", r"[#!]\d+|(?:[\w.-]+:)?\w[\w./@+=,#%-]*")
Login = Grammar("a user name, `org/team` or `@me`", r"@?\w[\w./-]*(?:\[bot\])?")

Repo = Annotated[str | None, _REPOSITORY, Doc("OWNER/NAME. By default, from the git remotes.")]
Number = Annotated[int, Between(1, 2**53), Doc("Its number.")]
Request = Annotated[str | None, BranchName, Doc("Its number or branch. By default, the current branch's.")]
Source = Annotated[str | None, BranchName, Doc("The pushed branch with the changes. By default, the current one.")]
Target = Annotated[str | None, BranchName, Doc("The branch to merge into. By default, the repository's default.")]
Comments = Annotated[bool, Doc("Show every comment too, with those on lines of the diff.")]
Draft = Annotated[bool, Doc("Open it as a draft.")]
Title = Annotated[str, Text, Doc("The title.")]
Markdown = Annotated[str, Content, Doc("The text, in Markdown.")]
Labels = Annotated[tuple[str, ...], Text, Doc("Label names.")]
Assignees = Annotated[tuple[str, ...], Login, Doc("Users to assign.")]
Reviewers = Annotated[tuple[str, ...], Login, Doc("Users to ask for a review.")]


class ListArgs(Args, frozen=True):
    repo: Repo = None
    search: Annotated[str | None, Text, Doc("Words to search for.")] = None
    author: Annotated[str | None, Login, Doc("Only this user's.")] = None
    assignee: Annotated[str | None, Login, Doc("Only those assigned to this user, or `@me`.")] = None
    labels: Labels = ()
    limit: Annotated[int, Between(1, 100), Doc("Most to show, up to 100.")] = 30
    offset: Offset = 1

    def filters(self) -> list[str]:
        return flags(search=self.search, author=self.author, assignee=self.assignee, label=self.labels)


class RequestListArgs(ListArgs, frozen=True):
    state: Annotated[Literal["open", "closed", "merged", "all"], Doc("Which to list.")] = "open"
    base: Annotated[str | None, BranchName, Doc("Only those into this branch.")] = None
    head: Annotated[str | None, BranchName, Doc("Only those from this branch.")] = None


class IssueListArgs(ListArgs, frozen=True):
    state: Annotated[Literal["open", "closed", "all"], Doc("Which to list.")] = "open"


class RequestViewArgs(Args, frozen=True):
    number: Request = None
    comments: Comments = False
    repo: Repo = None


class IssueViewArgs(Args, frozen=True):
    number: Number
    comments: Comments = False
    repo: Repo = None


def flags(**values: str | int | tuple[str, ...] | None) -> list[str]:
    """`--name=value` for each that is given. Both programs read a list's items as CSV."""
    argv = []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, tuple):
            argv += [f"{flag}={_as_csv(item)}" for item in value if item]
        elif value:
            argv.append(flag if value is True else f"{flag}={value}")
    return argv


def _as_csv(item: str) -> str:
    return '"' + item.replace('"', '""') + '"' if any(mark in item for mark in ',"\r\n') else item
