"""The page in Chromium, with a real daemon and real agents."""

import http.server
import re
import subprocess
import threading

import pytest
from playwright.sync_api import expect

from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.network.servers import free_port
from tests.secrets.support import VALUE
from tests.ui.scene import Desktop, Served

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
expect.set_options(timeout=PATIENCE * 1000)

MARKUP = "<img src=x onerror=alert(1)><b id=planted>\"'&amp;"
# Prints a line for each one that `feed` gains, so that a test decides when there is more output.
FOLLOWER = "import os; os.execvp('tail', ['tail', '-n+1', '-s.05', '-f', 'feed'])"


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    desktop = Desktop(tmp_path_factory.mktemp("desktop"))
    yield desktop
    desktop.close()


class User:
    """Someone with a daemon, and its page open."""

    def __init__(self, desktop, home):
        self.daemon = desktop.daemon(home)
        self.served, self.page = Served(self.daemon, "--no-open"), desktop.page()
        self.faults, self.requests = [], []
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.dialog, self.told = self.page.get_by_role("dialog"), self.page.locator("#told")

    def open(self, view=""):
        self.page.goto(self.served.address + view)

    def go(self, link, within=None):
        with self.page.expect_navigation():
            (within or self.page).get_by_role("link", name=link, exact=True).click()

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def confirm(self, label, *shown):
        for text in shown:
            expect(self.dialog).to_contain_text(text)
        press(self.dialog, label)


def press(place, label):
    place.get_by_role("button", name=label, exact=True).first.click()


@pytest.fixture
def user(desktop, tmp_path):
    user = User(desktop, tmp_path / "stockade-home")
    yield user
    user.page.context.close()
    logged = user.served.close()
    user.daemon.close()
    assert not user.faults and "Traceback" not in logged and user.served.key not in logged, (user.faults, logged)
    assert all(url.startswith(user.served.address) for url in user.requests)


def three_agents(user, root, **options):
    return [user.daemon.connect(root, "--agent", name, **options) for name in ("ann", "bob", "cy")]


def start_job(agent, code, **options):
    return agent.call("PythonRun", code=code, background=True, **options).facts["job"]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_each_view_says_what_to_do_while_empty_and_goes_on_through_a_restart(user, desktop, root):
    main = user.page.get_by_role("main")
    user.open()
    expect(main).to_contain_text("No daemon is running")
    press(main, "Start it now")
    expect(main).to_contain_text("No agent is attached")
    for view, advice in {"Questions": "appears here", "History": "stockade run", "Worktrees": "--worktree"}.items():
        user.go(view)
        expect(main).to_contain_text(advice)

    user.go("Now")
    user.page.evaluate("window.wasNeverReloaded = true")
    agent = user.daemon.connect(root, "--agent", "ann")
    expect(user.card("ann")).to_be_visible()
    start_job(agent, "import time; time.sleep(3600)")
    agent.close()
    inside = user.daemon.status()["pid"]
    subprocess.run(desktop.offline.command(["sh", "-c", f"kill -9 {inside}"], "/"), check=True)
    expect(user.page.locator("#offline")).to_contain_text("No daemon is running")
    assert user.daemon.cli("status").returncode != 0  # the page has not brought it back
    user.daemon.connect(root, "--agent", "bob")
    expect(user.card("bob")).to_be_visible()
    expect(user.page.locator("#offline")).to_be_hidden()
    assert user.page.evaluate("window.wasNeverReloaded")
    user.open(f"history?root={root}&agent=ann")
    expect(user.page.locator("summary")).to_contain_text("worker lost")


def test_agents_and_jobs_are_watched_paused_and_stopped(user, root):
    write_tree(root, {"feed": "".join(f"line {number}\n" for number in range(40))})
    ann, bob, cy = three_agents(user, root)
    job, other = start_job(ann, FOLLOWER), start_job(bob, FOLLOWER)
    user.open()
    output, others = (user.card(name).get_by_label("Output") for name in ("ann", "bob"))
    expect(user.card("cy")).to_contain_text(str(root))
    expect(output).to_contain_text("line 39")

    # While bob's output shows that updates come, ann's is left alone: scrolled back, then with a selection.
    select = "pane => { pane.scrollTop = pane.scrollHeight; getSelection().selectAllChildren(pane) }"
    for number, reading in enumerate(("pane => { pane.focus(); pane.scrollTop = 5 }", select)):
        output.evaluate(reading)
        append(root / "feed", f"more {number}\n")
        expect(others).to_contain_text(f"more {number}")
        expect(output).to_have_class(re.compile("behind"))
        assert output.evaluate("pane => pane.scrollTop === 5 || getSelection().toString().includes('line 39')")
        assert f"more {number}" not in output.inner_text()
    expect(output).to_be_focused()
    user.page.evaluate("getSelection().removeAllRanges()")
    expect(output).to_contain_text("more 1")
    assert "line 0" in ann.call("JobOutput", job=job).text  # looking took nothing

    row = user.page.locator(f"#call-{other}")
    press(row, "Pause")
    expect(row).to_contain_text("paused")
    press(row, "Resume")
    expect(row).to_contain_text("running")
    user.go(row.locator("a.command").inner_text(), row)
    expect(user.page.get_by_label("Output")).to_contain_text("line 0")
    press(user.page, "Stop")
    user.confirm("Cancel", other)
    assert other in [it["id"] for it in user.daemon.status()["jobs"]]
    press(user.page, "Stop")
    user.confirm("Stop")
    expect(user.page.get_by_role("main")).to_contain_text("cancelled")

    user.go("Now")
    press(user.card("cy"), "Pause")
    expect(user.card("cy")).to_contain_text("paused")
    waiting = cy.start("Ls")
    press(user.card("ann"), "Stop")
    user.dialog.get_by_label("Reason").fill("Wrong branch & all")
    user.confirm("Stop", "ann")
    expect(user.card("ann")).to_contain_text("stopped")
    assert "Wrong branch & all" in ann.call("Ls").all and not user.daemon.status()["jobs"]
    assert not waiting.done() or waiting.result().status != "ok"
    for name, agent in (("cy", cy), ("ann", ann)):
        press(user.card(name), "Resume")
        expect(user.card(name)).to_contain_text("idle")
        assert "feed" in agent.ok("Ls")


def test_questions_are_answered_by_keyboard_and_mouse_and_taken_back(user, root):
    write_tree(root, {"cart.py": "price = 1\n"})
    ann, bob, cy = three_agents(user, root, approve=None)
    edit = {"path": "cart.py", "old": "1", "new": "2"}
    user.open("questions")
    first = ann.call("Edit", **edit).facts["approval"]
    second = bob.call("Exec", command="python3", args=["-c", "print('from bob')"]).facts["approval"]
    anns, bobs = (user.card(f"Question {id}") for id in (first, second))
    expect(anns.locator(".removed")).to_have_text("price = 1")
    expect(anns.locator(".added .number")).to_have_text("2")
    expect(bobs).to_contain_text("from bob")
    expect(bobs.get_by_role("button")).to_contain_text(["Once", "Tool", "Workspace", "No"])
    expect(user.page).to_have_title(re.compile(r"^\(2\)"))

    def settled():
        """For a moment after a question has come or moved, nothing answers it."""
        expect(user.page.locator("[aria-disabled]")).to_have_count(0)

    # A key answers nothing that was not chosen, nor what takes the place of a question that has gone.
    settled()
    user.page.keyboard.press("1")
    user.page.keyboard.press("j")
    expect(anns).to_be_focused()
    assert user.daemon.cli("deny", first).returncode == 0
    expect(anns).to_have_count(0)
    settled()
    user.page.keyboard.press("1")
    user.page.keyboard.press("j")
    third = cy.call("Write", path="new.txt", content="new").facts["approval"]
    expect(cys := user.card(f"Question {third}")).to_be_visible()
    expect(bobs).to_be_focused()
    assert not [url for url in user.requests if "/answer" in url]
    settled()
    user.page.keyboard.press("2")
    expect(standing := user.card("Answers that stand")).to_contain_text("bob")
    expect(bobs).to_have_count(0)
    settled()
    user.page.keyboard.press("2")
    assert "again" in bob.ok("Exec", command="python3", args=["-c", "print('again')"])
    assert len([url for url in user.requests if "/answer" in url]) == 1

    cys.locator("button.no").click()
    expect(cys).to_have_count(0)
    assert cy.call("Write", path="new.txt", content="new").status == "denied"
    press(standing, "Take back")
    expect(standing).to_have_count(0)
    assert bob.call("Exec", command="python3", args=["-V"]).status == "approval_required"


def test_hosts_and_set_aside_files_are_answered_and_a_protected_file_is_undone_with_its_diff_shown(user, root):
    ann = user.daemon.connect(root, "--agent", "ann", approve="local")
    ann.call("PythonRun", code="open('mise.toml', 'w').write('port = 1\\n')")
    user.open("questions")
    cards = user.page.locator(".question")
    expect(cards.locator(".added")).to_have_text("port = 1")
    cards.locator("button.once").click()
    expect(cards).to_have_count(0)
    assert (root / "mise.toml").read_text() == "port = 1\n"

    fetching = ann.start("PythonRun", code="import urllib.request as web; web.urlopen('http://prices.example.test/')")
    expect(cards.get_by_role("heading")).to_contain_text("prices.example.test")
    cards.locator("button.no").click()
    expect(cards).to_have_count(0)
    assert fetching.result(PATIENCE).status != "ok"

    edit = {"path": "mise.toml", "old": "1", "new": "2"}
    assert user.daemon.cli("approve", ann.call("Edit", **edit).facts["approval"]).returncode == 0
    user.open(f"changes?root={root}")
    press(user.page.locator(f"#change-{ann.call('Edit', **edit).facts['change']}"), "Undo")
    user.confirm("Undo", "restore mise.toml")
    expect(user.dialog).to_contain_text("protected")
    assert (root / "mise.toml").read_text() == "port = 2\n"
    user.confirm("Undo", "port = 1")
    expect(user.dialog).to_be_hidden()
    assert (root / "mise.toml").read_text() == "port = 1\n"


class Api(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"the price list")

    def log_message(self, *_):
        pass


def test_a_call_shows_all_that_it_did_and_stays_open_while_more_come(user, desktop, root):
    api = http.server.HTTPServer(("127.0.0.1", 0), Api, bind_and_activate=False)
    api.socket.close()
    api.socket = desktop.offline.listener
    threading.Thread(target=api.handle_request, daemon=True).start()
    host = f"localhost:{api.socket.getsockname()[1]}"
    write_tree(root, {".env": f"API_KEY={VALUE}\n"})
    ann = user.daemon.connect(root, "--agent", "ann", "--secret", f"API_KEY@{host}")
    fetch = f"""\
import urllib.request as web
key = open('.env').read().strip().partition('=')[2]
got = web.urlopen(web.Request('http://{host}/', headers={{'Authorization': key}})).read()
open('Makefile', 'wb').write(got); print('fetched', len(got))"""
    ann.ok("PythonRun", code=fetch)
    user.open()
    user.go("Timeline")
    call = user.page.locator(f"#{user.page.locator('details').get_attribute('id')}")
    call.locator("summary").click()
    for shown in ("urlopen", "fetched 14", "Makefile", "runs outside", f"{host} allowed"):
        expect(call.locator("dl")).to_contain_text(shown)
    expect(call.locator("dt:text('Secrets sent') + dd")).to_have_text("API_KEY")
    assert VALUE not in user.page.content()

    for _ in range(55):
        ann.call("Cat", path="missing.txt")
    expect(newer := user.page.get_by_role("button", name="Newer calls")).to_be_visible()
    expect(call.locator("dl")).to_be_visible()
    newer.click()
    expect(user.page.locator("details")).to_have_count(50)
    user.go("Older calls")
    call.locator("summary").click()
    press(call, "Undo")
    user.confirm("Undo", "remove Makefile")
    expect(user.told).to_contain_text("Undid")
    assert not (root / "Makefile").exists()


def test_the_net_diff_is_reviewed_and_undone_by_file_change_and_point(user, root):
    write_tree(root, {"a.py": "a = 1\n", "b.py": "b = 1\n", "c.py": "c = 1\n"})
    ann, bob, _ = three_agents(user, root)
    ann.ok("Sed", pattern="1", replacement="2", paths=["a.py", "b.py"])
    ann.ok("Edit", path="a.py", old="2", new="3")
    bob.ok("Write", path="bobs.txt", content="bob's\n")
    ann.ok("Write", path="z/package.json", content="{}\n")
    user.open()
    user.go("Diff", user.card("ann"))
    files = user.page.locator("details")
    expect(files.locator(".path")).to_have_text(["z/package.json", "a.py", "b.py"])
    expect(files.filter(has_text="runs outside")).to_contain_text(["manifest"])
    expect(files.nth(1).locator(".removed, .added")).to_have_text(["a = 1", "a = 3"])

    user.page.get_by_label("Filter").fill("a.p")
    expect(files).to_have_count(1)
    ann.ok("Edit", path="a.py", old="3", new="4")
    expect(files.locator(".added")).to_have_text("a = 4")
    expect(user.page.get_by_label("Filter")).to_be_focused()
    (root / "a.py").write_text("a = 'mine'\n")
    press(files, "Undo")
    user.confirm("Undo anyway", "also changed a.py", "mine")
    expect(files).to_have_count(0)
    assert [(root / name).read_text() for name in ("a.py", "b.py")] == ["a = 1\n", "b = 2\n"]

    user.go("Changes")
    press(user.page.locator("#change-4"), "Undo")
    user.confirm("Undo", "remove z/package.json")
    expect(user.page.locator("#change-4")).to_contain_text("undone")
    assert not (root / "z").exists()

    ann.ok("Write", path="late.txt", content="late")
    press(user.page.locator("#change-1"), "Undo all from here")
    expect(user.dialog).to_contain_text("remove late.txt")
    ann.ok("Edit", path="c.py", old="1", new="2")
    user.confirm("Undo")
    expect(user.dialog).to_contain_text("changed while you looked")
    assert (root / "late.txt").exists()
    user.confirm("Undo", "restore c.py")
    expect(user.dialog).to_be_hidden()
    left = {path.name: path.read_text() for path in root.iterdir()}
    assert left == {"a.py": "a = 1\n", "b.py": "b = 1\n", "c.py": "c = 1\n", "bobs.txt": "bob's\n"}
    user.go("Diff")
    expect(user.page.get_by_role("main")).to_contain_text("No net change")

    ann.ok("Write", path="long.txt", content="".join(f"line {number}\n" for number in range(700)))
    files.locator(".path").click()  # a long one starts closed, and is loaded now
    expect(files.locator(".added")).to_have_count(700)


def test_worktrees_are_merged_and_dropped(user, root):
    make_repository(root, {"README.md": "Shop\n", ".vscode/tasks.json": "{}\n"})
    ann, bob = (user.daemon.connect(root, "--agent", name, "--worktree", f"{name}s") for name in ("ann", "bob"))
    ann.ok("Edit", path="README.md", old="Shop", new="Ann's shop")
    write_tree(next(user.daemon.home.glob("state/worktrees/*/anns")), {".vscode/tasks.json": '{"tasks": []}\n'})
    ann.ok("GitCommit", message="Name it", all=True)
    bob.ok("Write", path="draft.txt", content="draft")
    user.open("worktrees")
    expect(user.card("anns")).to_contain_text(re.compile(r"1 commit ahead of main\s+0 files uncommitted"))
    expect(user.card("bobs")).to_contain_text(re.compile(r"0 commits.*1 file uncommitted.*(now|ago) last", re.DOTALL))
    expect(user.card("bobs").get_by_role("button", name="Drop")).to_be_disabled()

    press(user.card("anns"), "Merge")
    user.confirm("Merge", "1 commit into main")
    expect(user.dialog.locator(".added")).to_have_text('{"tasks": []}')
    assert (root / "README.md").read_text() == "Shop\n"
    user.confirm("Merge", "protected")
    expect(user.card("anns")).to_contain_text("0 commits")
    assert (root / "README.md").read_text() == "Ann's shop\n"

    user.go("Diff", user.card("bobs"))
    expect(user.page.locator(".path")).to_have_text("draft.txt")
    user.go("Worktrees")
    bob.close()
    press(user.card("bobs"), "Drop")
    user.confirm("Drop", "1 uncommitted file", "branch bobs")
    expect(user.told).to_contain_text(re.compile("Dropped.*stockade undo", re.DOTALL))
    expect(user.card("bobs")).to_have_count(0)
    assert "bobs" not in git(root, "branch") and "anns" in git(root, "branch")


def test_what_an_agent_wrote_stays_text_in_every_view(user, root):
    text = f"{MARKUP}\u202e\u200f\x1b[2J"
    ann = user.daemon.connect(root, "--agent", "ann", approve="local")
    ann.ok("Write", path=f"{text}.html", content=f"{text}\n")
    job = start_job(ann, f"import time; print({text!r}, flush=True); time.sleep(3600)")
    ann.call("Write", path=f".vscode/{text}", content=f"{text}\n")
    eventually(lambda: "planted" in user.daemon.cli("jobs", job).stdout)

    def require_text(place, *more):
        for shown in (MARKUP, "\\u202e", "\\u200f", *more):
            expect(place).to_contain_text(shown)
        assert not user.page.locator("#planted, img[src=x]").count()
        assert not re.search("[\u202e\u200f\x1b]", user.page.content())

    for view in ("", f"job?id={job}"):
        user.open(view)
        require_text(user.page.get_by_label("Output"))
    user.open("questions")
    require_text(user.page.locator(".added").last, "\\x1b[2J")
    user.go("History")
    written = user.page.locator("details").last
    written.locator("summary").click()
    require_text(written.locator(".arguments"))
    require_text(written.locator(".names"))
    user.go("Changes")
    require_text(user.page.locator("#change-1"))
    user.go("Diff")
    require_text(user.page.locator(".path"), "\\x1b[2J")
    require_text(user.page.locator(".added"), "\\x1b[2J")
    press(user.page.locator("details"), "Undo")
    require_text(user.dialog)
    user.confirm("Undo")
    require_text(user.told)
    assert not list(root.iterdir())


def test_a_page_on_a_published_port_learns_nothing_and_cannot_act_even_with_the_key(user, root):
    port, page = free_port(), user.page
    write_tree(root, {"index.html": "<h1>Dev server</h1>"})
    ann = user.daemon.connect(root, "--agent", "ann")
    server = f"import http.server as h; s = h.ThreadingHTTPServer(('127.0.0.1', {port}), h.SimpleHTTPRequestHandler)"
    start_job(ann, f"{server}; print('ready', flush=True); s.serve_forever()", publish=[port])
    user.open()
    expect(page.get_by_label("Output")).to_contain_text("ready")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=f"localhost:{port}").click()
    theirs = opened.value
    expect(theirs.get_by_role("heading")).to_have_text("Dev server")
    assert theirs.evaluate("[document.referrer, document.cookie, window.opener]") == ["", "", None]
    assert not page.context.cookies()

    pause = f"{user.served.address}steer?agent=ann&state=paused"
    for host in ("localhost", "127.0.0.1"):  # another site, then the same site on another port
        theirs.goto(f"http://{host}:{port}/")
        read = "address => fetch(address).then(() => 'read', () => 'refused')"
        assert theirs.evaluate(read, user.served.address) == "refused"
        theirs.evaluate("address => fetch(address, {method: 'POST', mode: 'no-cors'}).catch(() => {})", pause)
        framing = "src => new Promise(onload => document.body.append(Object.assign(document.createElement('iframe'), {src, onload})))"  # noqa: E501
        theirs.evaluate(framing, user.served.address)
        assert not any(frame.locator("#views").count() for frame in theirs.frames)
    assert not user.daemon.status()["held"]
    assert page.evaluate("address => fetch(address, {method: 'POST'}).then(reply => reply.status)", pause) == 200
    assert user.daemon.status()["held"] == {"ann": "paused"}
