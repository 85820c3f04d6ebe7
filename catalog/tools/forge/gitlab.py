from typing import Annotated

from catalog.context import Context
from catalog.rules import Doc, Text
from catalog.spec import Args
from catalog.tools.forge import forge
from catalog.tools.forge.arguments import (
    Assignees,
    Draft,
    IssueListArgs,
    IssueViewArgs,
    Labels,
    Repo,
    RequestListArgs,
    RequestViewArgs,
    Reviewers,
    Source,
    Target,
    Title,
    flags,
)
from catalog.tools.forge.client import Client
from catalog.tools.forge.comments import gitlab_threads, with_comments
from catalog.tools.forge.forges import GITLAB
from catalog.tools.forge.prompts import writes_to
from protocol.outcome import Outcome


def _state(state: str) -> list[str]:
    return [] if state == "open" else [f"--{state}"]


@forge.procedure(**GITLAB.tool())
def glab_mr_list(args: RequestListArgs, ctx: Context) -> Outcome:
    """List GitLab merge requests."""
    own = flags(target_branch=args.base, source_branch=args.head)
    return Client(GITLAB, ctx, args.repo).rows(
        "mr", "list", *args.filters(), *_state(args.state), *own, offset=args.offset, limit=args.limit
    )


@forge.procedure(**GITLAB.tool())
def glab_mr_view(args: RequestViewArgs, ctx: Context) -> Outcome:
    """Show a GitLab merge request: its state, reviewers and description."""
    glab = Client(GITLAB, ctx, args.repo)
    subject = args.number or glab.project.current_request
    view = glab.read("mr", "view", subject=subject.lstrip("#!"))
    if not args.comments:
        return view
    return with_comments(view, "Comments", lambda number: gitlab_threads(glab, f"merge_requests/{number}/discussions?"))


class MrCreateArgs(Args, frozen=True):
    title: Title
    body: Annotated[str, Text, Doc("The description, in Markdown.")] = ""
    base: Target = None
    head: Source = None
    draft: Draft = False
    labels: Labels = ()
    assignees: Assignees = ()
    reviewers: Reviewers = ()
    repo: Repo = None


@forge.procedure(**writes_to(GITLAB))
def glab_mr_create(args: MrCreateArgs, ctx: Context) -> Outcome:
    """Open a GitLab merge request. It pushes nothing: use GitPush first."""
    glab = Client(GITLAB, ctx, args.repo)
    source = glab.project.base if args.head else glab.project.head
    glab.forks.append(source)
    body = "-\n" if args.body == "-" else args.body  # a lone `-` asks for an editor
    own = flags(
        head=source.url,
        source_branch=args.head or glab.project.branch,
        target_branch=args.base or glab.default_branch(),
        draft=args.draft,
        label=args.labels,
        assignee=args.assignees,
        reviewer=args.reviewers,
    )
    return glab.write("mr", "create", "--yes", f"--title={args.title}", f"--description={body}", *own)


@forge.procedure(**GITLAB.tool())
def glab_issue_list(args: IssueListArgs, ctx: Context) -> Outcome:
    """List GitLab issues."""
    return Client(GITLAB, ctx, args.repo).rows(
        "issue", "list", *args.filters(), *_state(args.state), offset=args.offset, limit=args.limit
    )


@forge.procedure(**GITLAB.tool())
def glab_issue_view(args: IssueViewArgs, ctx: Context) -> Outcome:
    """Show a GitLab issue."""
    glab = Client(GITLAB, ctx, args.repo)
    view = glab.read("issue", "view", subject=str(args.number))
    if not args.comments:
        return view
    return with_comments(view, "Comments", lambda _: gitlab_threads(glab, f"issues/{args.number}/notes?sort=asc&"))
