"""Just enough of GitHub's and GitLab's APIs for the real gh and glab."""

import io
import json
import re
import zipfile
from urllib.parse import parse_qsl, unquote, urlencode

DATE = "2024-01-02T03:04:05Z"
DIFF = b"diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n"


def nodes(*items):
    return {"nodes": list(items), "totalCount": len(items), "pageInfo": {"hasNextPage": False}}


def paged(handler, items):
    """One page of a REST list, as both forges give it: at most 100, with a link to the next."""
    path, _, query = handler.path.partition("?")
    asked = dict(parse_qsl(query))
    page, size = max(int(asked.get("page", 1)), 1), min(int(asked.get("per_page", 20)), 100)
    following = f'<{handler.server.url}{path}?{urlencode({**asked, "page": page + 1})}>; rel="next"'
    headers = {"link": following, "x_next_page": page + 1} if page * size < len(items) else {}
    handler.answer(items[(page - 1) * size : page * size], **headers)


def selections(query):
    """A GraphQL document as nested lists of names: the operation's, and each fragment's."""
    while (shorter := re.sub(r"\([^()]*\)", " ", query)) != query:
        query = shorter
    stack = [[]]
    for token in re.findall(r"\.\.\.\s*on\s+\w+|\.\.\.\s*\w+|\w+\s*:\s*\w+|\w+|[{}]", query):
        if token == "{":
            stack.append([])
        elif token == "}":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token.replace(" ", ""))
    top = stack[0]
    bodies = {at: body for at, body in enumerate(top) if isinstance(body, list)}
    fragments = {top[at - 3]: bodies.pop(at) for at in list(bodies) if at >= 4 and top[at - 4] == "fragment"}
    return next(iter(bodies.values())), fragments


def select(value, wanted, fragments):
    """Only the fields asked for: gh refuses an answer that has others."""
    if isinstance(value, list):
        return [select(item, wanted, fragments) for item in value]
    if value is None or not isinstance(wanted, list):
        return value
    answer = {}
    for name, inner in zip(wanted, [*wanted[1:], None], strict=True):
        if isinstance(name, list):
            continue
        if name.startswith("...on"):
            answer |= select(value, inner, fragments) if value.get("__typename") == name[5:] else {}
        elif name.startswith("..."):
            answer |= select(value, fragments[name[3:]], fragments)
        else:
            answer[name.partition(":")[0]] = select(value.get(name.rpartition(":")[2]), inner, fragments)
    return answer


def github_graph(url):
    who = {"login": "me", "id": "U1", "__typename": "User"}
    common = {"state": "OPEN", "author": who, "createdAt": DATE, "updatedAt": DATE}
    common["comments"] = nodes({"author": who, "body": "A remark.", "createdAt": DATE, "authorAssociation": "NONE"})
    checks = [
        {"__typename": "CheckRun", "name": name, "status": "COMPLETED", "conclusion": result}
        for name, result in (("lint", "SUCCESS"), ("unit", "FAILURE"))
    ]
    commits = nodes({"commit": {"statusCheckRollup": {"contexts": nodes(*checks)}}})
    pull = {**common, "__typename": "PullRequest", "id": "PR7", "number": 7, "title": "Fix the parser"}
    pull |= {"body": "It was wrong.", "headRefName": "fix", "baseRefName": "main", "commits": commits}
    pull |= {"url": f"{url}/team/app/pull/7", "headRepositoryOwner": {"login": "team"}}
    issue = {**common, "__typename": "Issue", "id": "I3", "number": 3, "title": "It crashes", "body": "On start."}
    issue["url"] = f"{url}/team/app/issues/3"
    repository = {
        "id": "R1",
        "name": "app",
        "owner": {"login": "team"},
        "hasIssuesEnabled": True,
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
        "labels": nodes({"id": "L1", "name": "a, b"}),
        "pullRequest": pull,
        "pullRequests": nodes(pull),
        "issue": issue,
        "issueOrPullRequest": issue,
        "issues": nodes(issue),
        "label": {"id": "L1", "name": "a, b"},
    }
    return {
        "repository": repository,
        "node": pull,
        "viewer": who,
        "search": {**nodes(pull), "issueCount": 1},
        "createPullRequest": {"pullRequest": {"id": "PR8", "url": f"{url}/team/app/pull/8"}},
        "createIssue": {"issue": {"id": "I4", "url": f"{url}/team/app/issues/4"}},
        "addComment": {"commentEdge": {"node": {"url": f"{url}/comment/1"}}},
    }


def github(handler):
    url, path = handler.server.url, handler.path.partition("?")[0].removeprefix("/api/v3/repos/team/app")
    if path == "/api/graphql":
        query = json.loads(handler.seen.body)["query"]
        return handler.answer({"data": select(github_graph(url), *selections(query))})
    done = {"status": "completed", "conclusion": "failure"}
    run = {**done, "id": 55, "workflow_id": 1, "display_title": "Nightly", "head_branch": "fix", "event": "push"}
    run |= {"created_at": DATE, "updated_at": DATE, "jobs_url": f"{url}/api/v3/repos/team/app/actions/runs/55/jobs"}
    job = {**done, "id": 66, "run_id": 55, "name": "unit", "steps": [{**done, "name": "Test", "number": 1}]}
    workflow = {"id": 1, "name": "CI", "state": "active"}
    with zipfile.ZipFile(logs := io.BytesIO(), "w") as archive:
        archive.writestr("unit/1_Test.txt", "assert 1 == 2\n")
    answers = {
        "/api/v3/meta": {"installed_version": "3.12.0"},
        "/pulls/7": DIFF,
        "/pulls/7/comments": [],
        "/actions/runs": {"total_count": 1, "workflow_runs": [run]},
        "/actions/runs/55": run,
        "/actions/runs/55/jobs": {"total_count": 1, "jobs": [job]},
        "/actions/runs/55/artifacts": {"artifacts": []},
        "/actions/runs/55/logs": logs.getvalue(),
        "/actions/jobs/66": job,
        "/actions/workflows": {"workflows": [workflow]},
        "/actions/workflows/1": workflow,
        "/check-runs/66/annotations": [],
    }
    return handler.answer(answers.get(path, {"message": "Not Found"}), 200 if path in answers else 404)


def gitlab(handler):
    url = handler.server.url
    path = re.sub(r"^/api/v4/projects/(team/sub/app|me/app|9)", "", unquote(handler.path.partition("?")[0]))
    who = {"id": 1, "username": "me"}
    common = {"id": 1, "project_id": 9, "state": "opened", "author": who, "created_at": DATE, "updated_at": DATE}
    request = {**common, "iid": 7, "title": "Fix the parser", "description": "It was wrong.", "source_branch": "fix"}
    request |= {"target_branch": "main", "references": {"full": "team/sub/app!7"}, "web_url": f"{url}/requests/7"}
    issue = {**common, "iid": 3, "title": "It crashes", "description": "On start.", "web_url": f"{url}/issues/3"}
    issue["issue_type"] = "issue"
    note = {"id": 1, "body": "A remark.", "author": who, "created_at": DATE}
    project = {"id": 9, "path_with_namespace": "team/sub/app", "default_branch": "main"}
    project |= {"merge_requests_enabled": True, "merge_requests_access_level": "enabled"}
    answers = {
        "": project,
        "/merge_requests": request if handler.command == "POST" else [request],
        "/merge_requests/7": request,
        "/merge_requests/7/notes": [note],
        "/merge_requests/7/discussions": [{"id": "d", "individual_note": True, "notes": [note]}],
        "/merge_requests/7/approval_state": {"rules": []},
        "/issues": [issue],
        "/issues/3": issue,
        "/issues/3/notes": [note],
        "/api/v4/user": who,
        "/api/v4/users": [who],
    }
    return handler.answer(answers.get(path, {"message": "404 Not Found"}), 200 if path in answers else 404)
