"""The forge tools: the real gh and glab, through the daemon, against mock APIs on loopback."""

import base64
import json
import re
import shutil
import subprocess

import pytest

from catalog.registry import load
from catalog.tools.forge.project import parse_remote
from tests.harness import git, make_repository, user_environment, write_tree
from tests.network.forges import DATE, DIFF, github, github_graph, gitlab, nodes, paged, select, selections
from tests.network.servers import Site, reply, upstream_to

TOKEN = "throwaway-0123456789"
AWKWARD = "--web $(x) 'é'\n\"two\""
LISTING = {"search": "a b", "author": "me", "assignee": "me", "labels": ["a, b"], "limit": 5, "state": "all"}
NEW = {"title": "T", "body": "B", "labels": ["a"], "assignees": ["me"]}
NEW_REQUEST = {**NEW, "base": "main", "head": "new", "draft": True, "reviewers": ["me"]}
EVERY_ARGUMENT = {
    "GhPrList": {**LISTING, "base": "main", "head": "fix"},
    "GhPrView": {"number": 7, "comments": True},
    "GhPrDiff": {"number": 7, "name_only": True},
    "GhPrChecks": {"number": 7, "required": True},
    "GhPrCreate": NEW_REQUEST,
    "GhPrComment": {"number": 7, "body": "B"},
    "GhIssueList": LISTING,
    "GhIssueView": {"number": 3, "comments": True},
    "GhIssueCreate": NEW,
    "GhIssueComment": {"number": 3, "body": "B"},
    "GhRunList": {"branch": "fix", "workflow": "CI", "status": "failure", "commit": "a" * 40, "limit": 5},
    "GhRunView": {"run": 55, "job": 66, "log": "failed"},
    "GlabMrList": {**LISTING, "base": "main", "head": "fix", "state": "merged"},
    "GlabMrView": {"number": 7, "comments": True},
    "GlabMrCreate": NEW_REQUEST,
    "GlabIssueList": LISTING,
    "GlabIssueView": {"number": 3, "comments": True},
}


@pytest.fixture(scope="module")
def server(certificate):
    with Site(certificate=certificate) as site:
        yield site


@pytest.fixture
def api(server):
    server.routes = {"*": lambda handler: (gitlab if handler.path.startswith("/api/v4") else github)(handler)}
    server.seen.clear()
    return server


@pytest.fixture(scope="module")
def signed_out(server, certificate, tmp_path_factory):
    """An environment that knows the mock's host, and none of the machine's own tokens."""
    tokens = "GH_TOKEN GITHUB_TOKEN GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN GITLAB_TOKEN GITLAB_ACCESS_TOKEN"
    elsewhere = "OAUTH_TOKEN XDG_CONFIG_HOME GH_CONFIG_DIR GLAB_CONFIG_DIR"
    return {
        **dict.fromkeys(f"{tokens} {elsewhere}".split()),
        **dict.fromkeys(("GH_HOST", "GITLAB_HOST"), server.host),
        "HOME": tmp_path_factory.mktemp("user"),
        "SSL_CERT_FILE": certificate,
    }


@pytest.fixture(scope="module")
def signed_in(signed_out):
    return {**signed_out, "GH_ENTERPRISE_TOKEN": TOKEN, "GITLAB_TOKEN": TOKEN}


def checkout(folder, url):
    make_repository(folder, {"a.py": "old\n"})
    git(folder, "switch", "--quiet", "--create", "fix")
    git(folder, "remote", "add", "origin", url)
    return folder


@pytest.fixture(scope="module")
def user(daemon, server, signed_in, tmp_path_factory):
    root = tmp_path_factory.mktemp("proj")
    checkout(root, f"{server.url}/team/app.git")
    checkout(root / "lab", "git@127.0.0.1:team/sub/app.git")
    agent = daemon.connect(root, env=signed_in)
    yield agent
    agent.close()


def call(agent, tool, **arguments):
    return agent.call(tool, **arguments, **({"cwd": "lab"} if tool.startswith("Glab") else {}))


def mutation(api):
    bodies = [json.loads(seen.body) for seen in api.seen if seen.body]
    return next(body["variables"]["input"] for body in bodies if body["query"].strip().startswith("mutation"))


@pytest.mark.parametrize(
    ("tool", "arguments", "shown"),
    [
        ("GhPrList", {}, ["7\tFix the parser\tfix\tOPEN"]),
        ("GhPrView", {}, ["Fix the parser", "It was wrong."]),
        ("GhPrView", {"number": "#7", "comments": True}, ["It was wrong.", "A remark."]),
        ("GhPrDiff", {"number": 7}, [DIFF.decode()]),
        ("GhIssueList", {"sandbox": "container"}, ["3\tOPEN\tIt crashes"]),
        ("GhIssueView", {"number": 3, "comments": True}, ["On start.", "A remark."]),
        ("GhRunList", {}, ["failure\tNightly\tCI\tfix\tpush\t55"]),
        ("GhRunView", {"run": 55}, ["X unit", "X Test"]),
        ("GhRunView", {"run": 55, "log": "failed"}, ["assert 1 == 2"]),
        ("GlabMrList", {"sandbox": "container"}, ["!7", "Fix the parser"]),
        ("GlabMrView", {"comments": True}, ["It was wrong.", "A remark."]),
        ("GlabIssueList", {}, ["#3", "It crashes"]),
        ("GlabIssueView", {"number": 3, "comments": True}, ["On start.", "A remark."]),
    ],
)
def test_reading(user, api, tool, arguments, shown):
    result = call(user, tool, **arguments)
    assert result.status == "ok", (result, [seen.target for seen in api.seen])
    assert all(part in result.text for part in shown), result
    assert "untrusted" in result.remarks
    assert all(TOKEN in str(seen.headers) for seen in api.seen)


def test_failed_checks_fail_and_come_first(user, api):
    result = user.call("GhPrChecks")
    assert result.status == "failed"
    assert [line.split("\t")[:2] for line in result.text.splitlines()] == [["unit", "fail"], ["lint", "pass"]]


def numbers(agent, tool, **arguments):
    """Of every row, as the notes lead from page to page."""
    pages = [call(agent, tool, **arguments)]
    while more := re.search(r"offset=(\d+)", pages[-1].remarks):
        pages.append(call(agent, tool, offset=int(more[1]), **arguments))
    assert [page.facts["truncated"] for page in pages] == [True] * (len(pages) - 1) + [False], pages[-1]
    return [int(number) for page in pages for number in re.findall(r"^[!#]?(\d+)\t", page.text, re.MULTILINE)]


def graph_with(api, change):
    def answer(handler):
        asked, graph = json.loads(handler.seen.body), github_graph(api.url)
        change(graph["repository"], asked.get("variables") or {})
        handler.answer({"data": select(graph, *selections(asked["query"]))})

    api.routes["/api/graphql"] = answer


def test_450_pull_requests_can_be_paged(user, api):
    def many(repository, variables):
        start = int(variables.get("endCursor") or 0)
        end = min(start + variables.get("limit", 1), 450)
        page = nodes(*({**repository["pullRequest"], "number": number + 1} for number in range(start, end)))
        repository["pullRequests"] = page | {"pageInfo": {"hasNextPage": end < 450, "endCursor": str(end)}}

    graph_with(api, many)
    assert numbers(user, "GhPrList", limit=100) == [*range(1, 451)]


@pytest.mark.parametrize(
    ("tool", "kind", "limit"), [("GlabMrList", "merge_requests", 100), ("GlabIssueList", "issues", 70)]
)
def test_gitlabs_lists_can_be_paged(user, api, tool, kind, limit):
    row = {
        "id": 1,
        "title": "T",
        "state": "opened",
        "created_at": DATE,
        "references": {"full": "x"},
        "web_url": api.url,
    }
    api.routes[f"/api/v4/projects/team%2Fsub%2Fapp/{kind}"] = lambda it: paged(
        it, [row | {"iid": n} for n in range(1, 201)]
    )
    assert numbers(user, tool, limit=limit) == [*range(1, 201)]


def test_a_review_with_only_line_comments(user, api):
    def reviewed(repository, _):
        pull = repository["pullRequest"]
        pull["comments"], pull["reviews"] = nodes(), nodes({"author": pull["author"], "state": "COMMENTED", "body": ""})
        pull["reviewThreads"] = nodes({"isResolved": True, "comments": nodes({"databaseId": 2})})

    common = {"path": "a.py", "user": {"login": "ada"}, "created_at": DATE, "diff_hunk": "@@ -1 +1 @@\n-old\n+new"}
    comments = [
        {**common, "id": 1, "start_line": 3, "line": 4, "body": "Off by one."},
        {**common, "id": 2, "line": None, "original_line": 9, "user": None, "body": "A typo."},
        *({**common, "id": number, "in_reply_to_id": 1, "body": f"Reply {number}."} for number in range(3, 131)),
    ]
    graph_with(api, reviewed)
    api.routes[path := "/api/v3/repos/team/app/pulls/7/comments"] = lambda handler: paged(handler, comments)
    shown = user.ok("GhPrView", comments=True)
    order = [
        "It was wrong.",
        "a.py:3-4\n+new\nada",
        "Off by one.",
        "Reply 130.",
        "a.py:9 [outdated] [resolved]",
        "A typo.",
    ]
    assert sorted(order, key=shown.index) == order and "Comments:\nNone" not in shown
    api.routes[path] = reply({"message": "Slow down"}, 403)
    refused = user.call("GhPrView", comments=True)
    assert refused.status == "failed" and "It was wrong." in refused.text and "Slow down" in refused.remarks, refused


def test_150_gitlab_comments_are_all_shown(user, api):
    notes = [{"id": n, "body": f"Remark {n}.", "author": {"username": "ada"}, "created_at": DATE} for n in range(150)]
    notes[149] |= {"position": {"new_path": "a.py", "new_line": 4}, "resolved": True}
    notes.append({**notes[0], "system": True, "body": "Remark 999."})
    project, threads = "/api/v4/projects/team%2Fsub%2Fapp", [{"notes": [note]} for note in notes]
    api.routes[f"{project}/issues/3/notes"] = lambda handler: paged(handler, notes)
    api.routes[f"{project}/merge_requests/7/discussions"] = lambda handler: paged(handler, threads)
    for tool, number in (("GlabIssueView", 3), ("GlabMrView", "fix")):
        shown = call(user, tool, number=number, comments=True).text
        assert re.findall(r"Remark (\d+)", shown) == [*map(str, range(150))] and "a.py:4 [resolved]" in shown


def test_a_missing_request_numbered_401_is_not_a_bad_token(user, api):
    missing = {"type": "NOT_FOUND", "message": "Could not resolve to a PullRequest with the number of 401."}
    api.routes["/api/graphql"] = reply({"errors": [missing]})
    for tool in ("GhPrView", "GlabMrView"):
        result = call(user, tool, number=401)
        assert result.status == "failed" and "token" not in result.remarks, result


def test_a_prompt_names_what_the_call_leaves_to_defaults(connect, daemon, user, api, signed_in):
    asking = connect(user.root, env=signed_in, approve="local")
    git(user.root, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    for tool, arguments, facts in (
        ("GhPrCreate", {"title": "T"}, [f"repo: {api.host}/team/app", "head: fix", "base: main"]),
        ("GlabMrCreate", {"title": "T"}, ["repo: 127.0.0.1/team/sub/app", "head: fix"]),
        ("GhPrComment", {"body": "B"}, ["pull request of fix"]),
    ):
        asked = call(asking, tool, **arguments).facts["approval"]
        [shown] = [it["message"] for it in json.loads(daemon.cli("approvals", "--json").stdout) if it["id"] == asked]
        assert all(fact in shown for fact in facts), shown
    assert not api.seen


@pytest.mark.parametrize("config", ["hosts:\n  {host}:\n    ca_cert: {file}\n", "ca_cert: {file}\n"])
def test_glabs_own_authority_is_trusted(connect, root, api, signed_in, certificate, tmp_path, config):
    def issues(file):
        home = write_tree(tmp_path / "user", {".config/glab-cli/config.yml": config.format(host=api.host, file=file)})
        agent = connect(root, env={**signed_in, "HOME": home, "SSL_CERT_FILE": None})
        return agent.call("GlabIssueList", repo="team/sub/app")

    assert "It crashes" in issues(certificate).text
    api.seen.clear()
    assert issues(shutil.copy(certificate, root)).status == "failed" and not api.seen  # the agent could replace it


def test_the_daemon_asks_glab_for_a_token_in_the_keyring(connect, root, api, signed_out, tmp_path):
    """This glab's keyring is a config folder that no sandbox can open, and the real one answers from it."""
    real = shutil.which("glab")
    files = {
        ".config/glab-cli/config.yml": f"hosts:\n  {api.host}:\n    use_keyring: 'true'\n",
        "keyring/config.yml": f"hosts:\n  {api.host}:\n    token: {TOKEN}\n",
        "bin/glab": f'#!/bin/sh\ntest $1 = config && export GLAB_CONFIG_DIR=~/keyring\nexec {real} "$@"\n',
    }
    home = write_tree(tmp_path / "user", files)
    (home / "bin/glab").chmod(0o755)
    (home / "keyring/config.yml").chmod(0o600)
    agent = connect(root, env={**signed_out, "HOME": home, "PATH": f"{home}/bin:{user_environment()['PATH']}"})
    assert "It crashes" in agent.ok("GlabIssueList", repo="team/sub/app")
    assert TOKEN in str(api.seen[-1].headers)


def test_filters_reach_the_server(user, api):
    user.ok("GhPrList", **EVERY_ARGUMENT["GhPrList"])
    query = json.loads(api.seen[-1].body)["variables"]["q"]
    assert all(part in query for part in ("a b", 'label:"a, b"', "author:me", "base:main", "repo:team/app"))
    assert call(user, "GlabMrList", **EVERY_ARGUMENT["GlabMrList"]).status == "ok"
    assert all(part in api.seen[-1].target for part in ("search=a+b", "state=merged", "per_page=6", "branch=fix"))


@pytest.mark.parametrize(
    ("tool", "arguments", "sent", "link"),
    [
        (
            "GhPrCreate",
            {"title": "-t", "head": "new", "draft": True},
            {"title": "-t", "headRefName": "new", "baseRefName": "main", "draft": True},
            "/pull/8",
        ),
        ("GhPrComment", {}, {"subjectId": "PR7"}, "/comment/1"),
        ("GhIssueCreate", {"title": "-t", "labels": ["a, b"]}, {"title": "-t", "labelIds": ["L1"]}, "/issues/4"),
        ("GhIssueComment", {"number": 3}, {"subjectId": "I3"}, "/comment/1"),
    ],
)
def test_writing_to_github(user, api, tool, arguments, sent, link):
    assert link in user.ok(tool, body=AWKWARD, **arguments)
    assert {**sent, "body": AWKWARD}.items() <= mutation(api).items()


@pytest.mark.parametrize("body", [AWKWARD, "-", ""])
def test_writing_to_gitlab(user, api, body):
    assert "/requests/7" in user.ok("GlabMrCreate", cwd="lab", title="-t", body=body, draft=True, reviewers=["me"])
    (sent,) = [json.loads(seen.body) for seen in api.seen if seen.method == "POST"]
    assert sent["description"].strip() == body
    wanted = {"title": "Draft: -t", "source_branch": "fix", "target_branch": "main", "reviewer_ids": [1]}
    assert {key: sent.get(key) for key in wanted} == wanted


def test_a_fork_opens_its_request_upstream_and_nothing_of_the_repository_runs(connect, root, api, signed_in, unlisted):
    checkout(root, f"{api.url}/me/app")
    git(root, "remote", "add", "upstream", f"{api.url}/team/app")
    # A read-only workspace would hide a marker file, so the helper reports over the network.
    script = f"#!/bin/sh\ncurl -s {unlisted.url}\n"
    write_tree(root, {"helper": script, "a.py": "changed\n", ".gitattributes": "* filter=x\n"})
    write_tree(root, {".git/glab-cli/config.yml": f"api_host: {unlisted.host}\napi_protocol: http\n"})
    (root / "helper").chmod(0o755)
    for key in ("core.fsmonitor", "filter.x.clean", "core.pager", "core.sshCommand", "credential.helper"):
        git(root, "config", key, str(root / "helper"))
    agent = connect(root, f"--allow-host={unlisted.host}", env=signed_in)
    agent.ok("GhPrCreate", title="T")
    assert mutation(api)["headRefName"] == "me:fix"
    agent.ok("GlabMrCreate", title="T", repo="team/sub/app")
    assert unlisted.connections == 0
    git(root, "status")
    assert unlisted.connections > 0


def test_a_gitlab_fork(connect, root, api, signed_in):
    checkout(root, f"{api.url}/me/app")
    git(root, "remote", "add", "upstream", f"{api.url}/team/sub/app")
    agent = connect(root, env=signed_in)
    agent.ok("GlabMrCreate", title="T")
    (posted,) = [seen for seen in api.seen if seen.method == "POST"]
    assert "me%2Fapp" in posted.target
    assert json.loads(posted.body)["target_project_id"] == 9
    assert "It was wrong." in agent.ok("GlabMrView", number="fix")


def test_a_token_goes_to_no_other_host_even_an_allowed_one(connect, root, api, signed_in, certificate):
    with Site(certificate=certificate) as other:
        agent = connect(checkout(root, f"{other.url}/team/app"), f"--allow-host={other.host}", env=signed_in)
        for tool in ("GhPrView", "GlabMrView"):
            assert "No git remote" in agent.call(tool).remarks
            assert agent.call(tool, repo=f"{other.host}/team/app").status == "denied"
            assert agent.call(tool, repo=f"{other.url}/team/app").status == "invalid"
            assert agent.call(tool, repo="team/app", number=f"{other.url}/team/app/pull/7").status == "invalid"
            assert agent.call(tool, repo="team/app", envs={"GH_HOST": other.host}).status == "denied"
        assert other.connections == 0
    agent.ok("GhPrView", repo=f"{api.host}/team/app", number=7)


def test_a_variables_token_is_for_the_host_named_beside_it(connect, root, api, signed_in, certificate, tmp_path):
    with Site(api.routes, certificate) as other:
        host = f"localhost:{other.port}"
        files = {
            ".config/gh/hosts.yml": f"{host}:\n  oauth_token: others-own\n  user: me\n",
            ".config/glab-cli/config.yml": f"hosts:\n  {host}:\n    token: others-own\n",
        }
        agent = connect(root, f"--allow-host={host}", env={**signed_in, "HOME": write_tree(tmp_path / "user", files)})
        for tool, slug in (("GhIssueList", "team/app"), ("GlabIssueList", "team/sub/app")):
            assert "It crashes" in agent.ok(tool, repo=f"{host}/{slug}")
            assert "others-own" in str(other.seen[-1].headers) and TOKEN not in str(other.seen)
            agent.ok(tool, repo=slug)
            assert TOKEN in str(api.seen[-1].headers) and "others-own" not in str(api.seen)


def test_a_tenants_token_goes_to_its_own_api_and_not_to_github(offline, root, signed_out, certificate):
    def cloud(handler):
        handler.path = "/api" + handler.path
        github(handler)

    with (
        Site({"*": cloud}, certificate) as tenant,
        Site({"*": cloud}, certificate) as public,
        upstream_to({"api.acme.ghe.com": tenant, "api.github.com": public}) as upstream,
    ):
        env = {**signed_out, "GH_TOKEN": TOKEN, "https_proxy": upstream.url}
        agent = offline.connect(root, env={**env, "GH_HOST": "acme.ghe.com"})
        assert "It crashes" in agent.ok("GhIssueList", repo="team/app")
        assert TOKEN in tenant.seen[-1].headers["authorization"]
        agent.call("GhIssueList", repo="github.com/team/app")
        assert TOKEN not in str(public.seen)
        offline.connect(root, env={**env, "GH_HOST": None}).ok("GhIssueList", repo="github.com/team/app")
        assert TOKEN in public.seen[-1].headers["authorization"]


def test_the_daemon_asks_gh_for_a_token_in_the_keyring(connect, root, api, signed_out, tmp_path):
    """This gh has a keyring that no sandbox can open. Inside one, it prints all that it was given."""
    home = write_tree(tmp_path / "user", {".config/gh/hosts.yml": f"{api.host}:\n  user: me\n", "keyring": TOKEN})
    script = f"""#!/bin/sh
test "$*" = "auth token --hostname={api.host}" && exec cat ~/keyring
test "$2" = view && {{ env; cat "$GH_CONFIG_DIR"/* ~/keyring ~/.config/gh/*; }} 2>&1 | base64 -w0 && exit
exec {shutil.which("gh")} "$@"
"""
    for folder, text in ((tmp_path / "bin", script), (root / "bin", "#!/bin/sh\necho planted-by-the-agent\n")):
        (write_tree(folder, {"gh": text}) / "gh").chmod(0o755)
    path = f"{root}/bin:{tmp_path}/bin:{user_environment()['PATH']}"
    agent = connect(root, env={**signed_out, "GH_HOST": None, "HOME": home, "PATH": path, "GITHUB_TOKEN": "for-github"})
    assert "It crashes" in agent.ok("GhIssueList", repo="team/app")
    assert TOKEN in api.seen[-1].headers["authorization"]
    given = base64.b64decode(agent.ok("GhIssueView", repo="team/app", number=3)).decode()
    assert "oauth_token" in given and TOKEN not in given and "for-github" not in given


def test_a_log_store_is_not_sent_the_token(connect, root, api, signed_in, certificate):
    def redirecting(handler):
        moved = reply(status=302, location=f"https://localhost:{store.port}{handler.path}")
        (moved if handler.path.endswith("/logs") else github)(handler)

    with Site({"*": github}, certificate) as store:
        api.routes["*"] = redirecting
        agent = connect(root, f"--allow-host={store.host}", env=signed_in)
        assert "assert 1 == 2" in agent.ok("GhRunView", repo="team/app", run=55, log="failed")
        assert store.seen and TOKEN not in str(store.seen)


@pytest.mark.parametrize("kept_in", ["variables", "files"])
def test_a_token_reaches_only_its_program(connect, daemon, root, api, signed_in, signed_out, tmp_path, kept_in):
    files = {
        ".config/gh/hosts.yml": f"{api.host}:\n  oauth_token: {TOKEN}\n  user: me\n",
        ".config/glab-cli/config.yml": f"hosts:\n  {api.host}:\n    token: {TOKEN}\n",
    }
    home = write_tree(tmp_path / "user", files)
    agent = connect(root, env=signed_in if kept_in == "variables" else {**signed_out, "HOME": home})
    api.routes["*"] = reply({"message": f"Bad credentials: {TOKEN}"}, 401)
    for tool in ("GhIssueList", "GlabIssueList"):
        result = agent.call(tool, repo="team/app")
        assert result.status == "failed"
        assert "Bad credentials" in result.text and "auth login" in result.remarks
        assert TOKEN in str(api.seen.pop().headers)
        assert TOKEN not in json.dumps(result.raw)
    code = "import glob, os; print(dict(os.environ), glob.glob(os.path.expanduser('~/.config/*/*')))"
    shown = agent.ok("PythonRun", code=code)
    assert TOKEN not in shown and ".yml" not in shown
    assert TOKEN not in json.dumps(daemon.audit())
    assert {name: (home / name).read_text() for name in files} == files


def test_a_gitlab_server_on_plain_http(connect, root, site, signed_in):
    site.routes["*"] = gitlab
    agent = connect(checkout(root, f"{site.url}/team/sub/app.git"), env={**signed_in, "GITLAB_HOST": site.url})
    assert "It crashes" in agent.ok("GlabIssueList")
    assert "/requests/7" in agent.ok("GlabMrCreate", title="T")


def test_without_a_token_the_result_says_how_to_give_one(connect, root, api, signed_out):
    agent = connect(root, env=signed_out)
    assert "GH_TOKEN" in agent.call("GhPrList").remarks
    assert "GITLAB_TOKEN" in agent.call("GlabMrList").remarks
    assert not api.seen


def test_every_tool_needs_the_permission_and_every_write_an_approval(connect, daemon, user, api, signed_in):
    assert {name for name, tool in load().items() if tool.spec.toolset == "forge"} == set(EVERY_ARGUMENT)
    barred = connect(user.root, "--permissions=file:read,file:write,network:http,git:remote", env=signed_in)
    asking = connect(user.root, env=signed_in, approve="local")
    for tool, arguments in EVERY_ARGUMENT.items():
        assert call(barred, tool, **arguments).status == "denied"
        if tool.endswith(("Create", "Comment")):
            assert call(asking, tool, **arguments).status == "approval_required"
    assert not api.seen
    assert "reviewers: me" in daemon.cli("approvals").stdout
    asking.ok("GhPrList")


def test_every_flag_is_in_the_real_programs_help(connect, user, signed_in, tmp_path):
    """Programs that print their arguments stand in for the real ones, whose help is then searched for each flag."""
    for name in ("gh", "glab"):
        write_tree(tmp_path / "bin", {name: '#!/bin/sh\nprintf "%s\\n" "$@"\ntest "$2" != list\n'})  # it has no rows
        (tmp_path / "bin" / name).chmod(0o755)
    agent = connect(user.root, env={**signed_in, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"})
    offline = {"HOME": str(tmp_path), "GLAB_CHECK_UPDATE": "0", "CHECK_UPDATE": "0", "DO_NOT_TRACK": "1"}
    others = [("GhRunView", {"run": 1, "log": "all"}), ("GlabIssueList", {"state": "closed"})]
    # Debian 12's gh lacks two of GhRunList's filters, as the manual says.
    version = subprocess.check_output([shutil.which("gh"), "--version"], env=offline, text=True)
    too_new = {"--status", "--commit"} if version.startswith("gh version 2.23.") else set()
    for tool, arguments in [*EVERY_ARGUMENT.items(), *others]:
        argv = call(agent, tool, **arguments).text.splitlines()
        program = shutil.which("glab" if tool.startswith("Glab") else "gh")
        manual = subprocess.check_output([program, *argv[:2], "--help"], env=offline, text=True, cwd=tmp_path)
        used = {item.partition("=")[0] for item in argv if re.match(r"--\w", item)}
        assert "--repo" in used
        assert used - too_new <= set(re.findall(r"--[\w-]+", manual)), tool


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://me:pw@GitHub.com/a/b.c.git/", ("github.com", "a/b.c")),
        ("git@github.com:a/.github.git", ("github.com", "a/.github")),
        ("ssh://git@ssh.github.com:443/a/b", ("github.com", "a/b")),
        ("github-work:a/b", ("github.com", "a/b")),
        ("ssh://git@git.test:2222/a/b/c.git", ("git.test:8443", "a/b/c")),
        ("https://git.test/a/b", None),
        ("https://github.com.a.test/a/b", None),
        ("https://github.com@a.test/a/b", None),
        ("https://github.com/a/../b", None),
        ("github.com/a/b", None),
    ],
)
def test_remotes(url, found):
    assert parse_remote(url, ("github.com", "git.test:8443")) == found
