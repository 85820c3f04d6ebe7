from typing import Annotated, Literal

from catalog.context import Context
from catalog.paging import Offset
from catalog.rules import Between, Doc, Grammar, Name, Text
from catalog.spec import Args
from catalog.tools.forge import forge
from catalog.tools.forge.arguments import (
    Assignees,
    BranchName,
    Draft,
    IssueListArgs,
    IssueViewArgs,
    Labels,
    Markdown,
    Number,
    Repo,
    Request,
    RequestListArgs,
    RequestViewArgs,
    Reviewers,
    Source,
    Target,
    Title,
    flags,
)
from catalog.tools.forge.client import Client
from catalog.tools.forge.comments import github_threads, with_comments
from catalog.tools.forge.forges import GITHUB
from catalog.tools.forge.prompts import writes_to
from protocol.outcome import Outcome, Status

_CHECKS_PENDING = 8
_LOG_STORES = ("*.actions.githubusercontent.com:443", "*.blob.core.windows.net:443")
"""Where GitHub's API redirects a request for a log."""


def _view(gh: Client, kind: str, subject: str, comments: bool) -> Outcome:
    """Without a terminal, `--comments` prints the comments alone."""
    outcome = gh.read(kind, "view", subject=subject)
    if comments and outcome.status is Status.OK:
        heading = "General comments" if kind == "pr" else "Comments"
        more = gh.read(kind, "view", "--comments", subject=subject, empty="None.")
        more.text = f"{outcome.text}\n{heading}:\n{more.text}"
        more.notes = tuple(dict.fromkeys(outcome.notes + more.notes))
        return more
    return outcome


@forge.procedure(**GITHUB.tool())
def gh_pr_list(args: RequestListArgs, ctx: Context) -> Outcome:
    """List GitHub pull requests: number, title, branch, state and date."""
    own = flags(state=args.state, base=args.base, head=args.head)
    return Client(GITHUB, ctx, args.repo).rows(
        "pr", "list", *args.filters(), *own, offset=args.offset, limit=args.limit
    )


class PrArgs(Args, frozen=True):
    number: Request = None
    repo: Repo = None


@forge.procedure(**GITHUB.tool())
def gh_pr_view(args: RequestViewArgs, ctx: Context) -> Outcome:
    """Show a GitHub pull request: its state, reviewers and description, and with `comments` its reviews."""
    gh = Client(GITHUB, ctx, args.repo)
    view = _view(gh, "pr", args.number or gh.project.current_request, args.comments)
    return with_comments(view, "Line comments", lambda number: github_threads(gh, number)) if args.comments else view


class PrDiffArgs(PrArgs, frozen=True):
    name_only: Annotated[bool, Doc("Show only the names of the changed files.")] = False


@forge.procedure(**GITHUB.tool())
def gh_pr_diff(args: PrDiffArgs, ctx: Context) -> Outcome:
    """Show the changes in a GitHub pull request."""
    gh = Client(GITHUB, ctx, args.repo)
    own = flags(color="never", name_only=args.name_only)
    return gh.read("pr", "diff", *own, subject=args.number or gh.project.current_request, empty="No changes.")


class PrChecksArgs(PrArgs, frozen=True):
    required: Annotated[bool, Doc("Show only the required checks.")] = False


@forge.procedure(**GITHUB.tool())
def gh_pr_checks(args: PrChecksArgs, ctx: Context) -> Outcome:
    """Show the CI checks of a GitHub pull request, failures first. Fails if one has failed."""
    gh = Client(GITHUB, ctx, args.repo)
    subject = args.number or gh.project.current_request
    return gh.read("pr", "checks", *flags(required=args.required), subject=subject, ok=(0, _CHECKS_PENDING))


class IssueCreateArgs(Args, frozen=True):
    title: Title
    body: Markdown = ""
    labels: Labels = ()
    assignees: Assignees = ()
    repo: Repo = None

    def fields(self) -> list[str]:
        return [f"--title={self.title}", *flags(body_file="-", label=self.labels, assignee=self.assignees)]


class PrCreateArgs(IssueCreateArgs, frozen=True):
    base: Target = None
    head: Source = None
    draft: Draft = False
    reviewers: Reviewers = ()


@forge.procedure(**writes_to(GITHUB))
def gh_pr_create(args: PrCreateArgs, ctx: Context) -> Outcome:
    """Open a GitHub pull request. It pushes nothing: use GitPush first."""
    gh = Client(GITHUB, ctx, args.repo)
    head = args.head or gh.project.qualified_branch
    own = flags(head=head, base=args.base, draft=args.draft, reviewer=args.reviewers)
    return gh.write("pr", "create", *args.fields(), *own, stdin=args.body)


class PrCommentArgs(Args, frozen=True):
    body: Markdown
    number: Request = None
    repo: Repo = None


@forge.procedure(**writes_to(GITHUB))
def gh_pr_comment(args: PrCommentArgs, ctx: Context) -> Outcome:
    """Comment on a GitHub pull request."""
    gh = Client(GITHUB, ctx, args.repo)
    subject = args.number or gh.project.current_request
    return gh.write("pr", "comment", "--body-file=-", subject=subject, stdin=args.body)


@forge.procedure(**GITHUB.tool())
def gh_issue_list(args: IssueListArgs, ctx: Context) -> Outcome:
    """List GitHub issues: number, state, title, labels and date."""
    own = flags(state=args.state)
    return Client(GITHUB, ctx, args.repo).rows(
        "issue", "list", *args.filters(), *own, offset=args.offset, limit=args.limit
    )


@forge.procedure(**GITHUB.tool())
def gh_issue_view(args: IssueViewArgs, ctx: Context) -> Outcome:
    """Show a GitHub issue."""
    return _view(Client(GITHUB, ctx, args.repo), "issue", str(args.number), args.comments)


@forge.procedure(**writes_to(GITHUB))
def gh_issue_create(args: IssueCreateArgs, ctx: Context) -> Outcome:
    """Open a GitHub issue."""
    return Client(GITHUB, ctx, args.repo).write("issue", "create", *args.fields(), stdin=args.body)


class IssueCommentArgs(Args, frozen=True):
    number: Number
    body: Markdown
    repo: Repo = None


@forge.procedure(**writes_to(GITHUB))
def gh_issue_comment(args: IssueCommentArgs, ctx: Context) -> Outcome:
    """Comment on a GitHub issue."""
    gh = Client(GITHUB, ctx, args.repo)
    return gh.write("issue", "comment", "--body-file=-", subject=str(args.number), stdin=args.body)


class RunListArgs(Args, frozen=True):
    branch: Annotated[str | None, BranchName, Doc("Only this branch's.")] = None
    workflow: Annotated[str | None, Text, Doc("A workflow's name or file name.")] = None
    status: Annotated[str | None, Name, Doc("Such as `failure`, `success`, `in_progress` or `queued`.")] = None
    commit: Annotated[str | None, Grammar("a full commit id", "[0-9a-f]{40,64}"), Doc("A full commit id.")] = None
    limit: Annotated[int, Between(1, 100), Doc("Most to show, up to 100.")] = 20
    offset: Offset = 1
    repo: Repo = None


@forge.procedure(**GITHUB.tool())
def gh_run_list(args: RunListArgs, ctx: Context) -> Outcome:
    """List GitHub Actions runs: status, result, title, workflow, branch, event, id, duration and date."""
    own = flags(branch=args.branch, workflow=args.workflow, status=args.status, commit=args.commit)
    return Client(GITHUB, ctx, args.repo).rows("run", "list", *own, offset=args.offset, limit=args.limit)


class RunViewArgs(Args, frozen=True):
    run: Annotated[int, Between(1, 2**53), Doc("The run's id.")]
    job: Annotated[int | None, Between(1, 2**53), Doc("Only the job with this id.")] = None
    log: Annotated[Literal["none", "failed", "all"], Doc("Show the log of these steps instead.")] = "none"
    repo: Repo = None


@forge.procedure(**GITHUB.tool(hosts=_LOG_STORES))
def gh_run_view(args: RunViewArgs, ctx: Context) -> Outcome:
    """Show a GitHub Actions run with its jobs and failed steps, or its log."""
    own = flags(job=args.job, log=args.log == "all", log_failed=args.log == "failed")
    return Client(GITHUB, ctx, args.repo).read("run", "view", *own, subject=None if args.job else str(args.run))
