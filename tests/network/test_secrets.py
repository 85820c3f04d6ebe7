"""`--secret`: real programs in real sandboxes, against loopback servers that check the key."""

import base64
import contextlib
import gzip
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from broker.policy.config import parse
from broker.policy.merge import environment
from sandbox.secrets.placeholders import MARK
from tests.engine import as_root
from tests.harness import make_repository, write_tree
from tests.network.servers import Site, free_port, reply, upstream_to
from tests.sandbox.test_users import stockade  # noqa: F401

KEY = "made-up/key+7f3a9c1e5b2d"
BASIC = "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()

# Each gets a URL, and prints the replies to Bearer and to Basic, then each line of a stream as it comes.
# The server sends a stream's second line only once it is told that the first has come.
PYTHON = """
import sys, {library} as http
from dotenv import dotenv_values
url, key = sys.argv[1], dotenv_values()["API_KEY"]
bearer = {{"Authorization": "Bearer " + key}}
print(http.get(url + "/echo", headers=bearer).text, http.get(url + "/echo", auth=("me", key)).text)
with {stream} as streamed:
    for line in streamed.iter_lines({size}):
        print(line.decode() if isinstance(line, bytes) else line, http.get(url + "/next", headers=bearer).text)
"""
PROGRAMS = {
    "curl.sh": """
. ./.env
curl -fsS --oauth2-bearer "$API_KEY" "$1/echo" && curl -fsS --compressed -u "me:$API_KEY" "$1/echo"
curl -fsSN --oauth2-bearer "$API_KEY" "$1/stream" | while read line; do
    echo "$line"; curl -fsS --oauth2-bearer "$API_KEY" "$1/next"
done
""",
    "with_requests.py": PYTHON.format(
        library="requests", stream='http.get(url + "/stream", headers=bearer, stream=True)', size="None"
    ),
    "with_httpx.py": PYTHON.format(
        library="httpx", stream='http.stream("GET", url + "/stream", headers=bearer)', size=""
    ),
    "main.mjs": """
process.loadEnvFile()
const url = process.argv[2], key = process.env.API_KEY
const get = (path, authorization = `Bearer ${key}`) => fetch(url + path, {headers: {authorization}})
console.log(await (await get("/echo")).text(), await (await get("/echo", "Basic " + btoa(`me:${key}`))).text())
for await (const piece of (await get("/stream")).body)
    console.log(`${Buffer.from(piece)}`, await (await get("/next")).text())
""",
    "main.go": """package main
import ("bufio"; "fmt"; "io"; "net/http"; "os"; "strings")
func main() {
    env, _ := os.ReadFile(".env")
    key := strings.TrimSpace(strings.SplitN(string(env), "=", 2)[1])
    get := func(path string, basic bool) io.Reader {
        request, _ := http.NewRequest("GET", os.Args[1]+path, nil)
        request.Header.Set("Authorization", "Bearer "+key)
        if basic { request.SetBasicAuth("me", key) }
        response, err := http.DefaultClient.Do(request)
        if err != nil { panic(err) }
        return response.Body
    }
    io.Copy(os.Stdout, io.MultiReader(get("/echo", false), get("/echo", true)))
    for lines := bufio.NewScanner(get("/stream", false)); lines.Scan(); io.Copy(os.Stdout, get("/next", false)) {
        fmt.Println(lines.Text())
    }
}
""",
    "Main.java": """
import java.net.URI; import java.net.http.*; import java.nio.file.*;
import java.util.Base64; import java.util.stream.Stream;
public class Main {
    static HttpClient client = HttpClient.newHttpClient();
    static Stream<String> get(String url, String authorization) {
        var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", authorization).build();
        return client.sendAsync(request, HttpResponse.BodyHandlers.ofLines()).join().body();
    }
    public static void main(String[] args) throws Exception {
        String key = Files.readString(Path.of(".env")).strip().split("=", 2)[1], bearer = "Bearer " + key;
        get(args[0] + "/echo", bearer).forEach(System.out::println);
        get(args[0] + "/echo", "Basic " + Base64.getEncoder().encodeToString(("me:" + key).getBytes()))
            .forEach(System.out::println);
        get(args[0] + "/stream", bearer).peek(System.out::println)
            .forEach(line -> get(args[0] + "/next", bearer).forEach(System.out::println));
    }
}
""",
}
COMMANDS = {
    "curl": ["sh", "curl.sh"],
    "requests": [sys.executable, "with_requests.py"],
    "httpx": [sys.executable, "with_httpx.py"],
    "node": ["node", "main.mjs"],
    "go": ["go", "run", "main.go"],
    "java": ["java", "Main.java"],
}


class Api(Site):
    """It wants KEY, and repeats what it was sent."""

    def __init__(self, certificate):
        super().__init__({"*": self._check}, certificate)
        self.proceed = threading.Semaphore(0)

    def _check(self, handler):
        given, target = handler.headers["Authorization"], urlsplit(handler.path)
        if given not in (f"Bearer {KEY}", BASIC) and parse_qs(target.query).get("key") != [KEY]:
            return handler.answer(b"refused", 401, www_authenticate='Basic realm="api"')
        if target.path == "/next":
            self.proceed.release()
            return handler.answer(b"")
        if target.path == "/stream":
            return handler.pour(self._stream())
        if target.path.startswith("/repo"):
            kind = "result" if handler.command == "POST" else "advertisement"
            return handler.pour(self._upload_pack(handler), content_type=f"application/x-git-upload-pack-{kind}")
        text = f"accepted {given or handler.path}\n".encode()
        if "gzip" in handler.headers.get("Accept-Encoding", ""):
            return handler.answer(gzip.compress(text), content_encoding="gzip", x_echo=given)
        return handler.answer(text, x_echo=given)

    def _upload_pack(self, handler):
        """Git's smart protocol, in pieces that end anywhere, with no length."""
        options = []
        if handler.command == "GET":
            options = ["--advertise-refs"]
            yield b"001e# service=git-upload-pack\n0000"
        command = ["git", "upload-pack", "--stateless-rpc", *options, self.folder]
        data = subprocess.run(command, input=handler.seen.body, capture_output=True, check=True).stdout
        yield from (data[at : at + 999] for at in range(0, len(data), 999))

    def _stream(self):
        yield b"first\n"
        if self.proceed.acquire(timeout=60):
            yield f"second {KEY[:9]}".encode()
            time.sleep(0.05)
            yield f"{KEY[9:]}\n".encode()


@pytest.fixture
def api(certificate):
    with Api(certificate) as server:
        yield server


@pytest.fixture
def project(root):
    return write_tree(make_repository(root, PROGRAMS), {".env": f"API_KEY={KEY}\n"})


@pytest.fixture
def attach(offline, project, certificate):
    def attach(*flags, **env):
        return offline.connect(
            project, "--hands-free", *flags, env={"SSL_CERT_FILE": certificate, **env}, approve="all"
        )

    return attach


def shell(agent, script, **options):
    return agent.call("Exec", command="sh", args=["-c", f". ./.env; {script}"], **options)


def assert_unseen(text):
    assert KEY not in text and BASIC[6:] not in text


@pytest.mark.parametrize(
    ("program", "host"),
    # Node 20's fetch knows no proxy.
    [*((name, "localhost") for name in COMMANDS), *((name, "api.test") for name in COMMANDS if name != "node")],
)
def test_a_program_uses_the_key_without_seeing_it(attach, offline, api, program, host):
    where = f"localhost:{api.port}" if host == "localhost" else host
    with upstream_to({"api.test": api}) as upstream:
        agent = attach(f"--secret=API_KEY@{where}", f"--agent={program}@{host}", https_proxy=upstream.url)
        command, *args = COMMANDS[program]
        result = agent.call("Exec", command=command, args=[*args, f"https://{where}"])
    assert result.status == "ok", result
    shown = shell(agent, "printf %s $API_KEY").text
    basic = base64.b64encode(f"me:{shown}".encode()).decode()
    assert MARK in shown
    for part in (f"accepted Bearer {shown}", f"accepted Basic {basic}", f"first second {shown}"):
        assert part in " ".join(result.text.split()), result
    lines = [line for line in offline.audit() if line.get("agent") == f"{program}@{host}" and "used" in line]
    assert {(line["host"], line["used"]) for line in lines} == {(host, "API_KEY")}


def test_git_clones_a_streamed_pack_with_either_scheme(attach, api, tmp_path):
    api.folder = make_repository(tmp_path / "source", {"a": "text", "large": random.Random(0).randbytes(2 << 20)})
    agent = attach(f"--secret=API_KEY@{api.host}")
    bearer = f'git -c http.extraHeader="Authorization: Bearer $API_KEY" clone -q {api.url}/repo /tmp/one'
    result = shell(agent, f"{bearer} && git clone -q https://me:$API_KEY@{api.host}/repo /tmp/two && cat /tmp/*/a")
    assert result.text == "texttext", result
    assert {f"Bearer {KEY}", BASIC} == {seen.headers.get("authorization") for seen in api.seen if seen.method == "POST"}


def holds(pid, text):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in maps:
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            with contextlib.suppress(OSError, OverflowError):
                if line.split()[1].startswith("rw") and text.encode() in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


@pytest.mark.parametrize("source", ["file", "variable"])
def test_the_value_is_nowhere_in_the_sandbox_or_the_logs(attach, offline, project, api, source):
    """The program searches its own files and memory, since a result would hide the value behind a mask."""
    variables = {"BLOB": KEY, "COPY": f"also {KEY}"} if source == "variable" else {}
    name = "BLOB" if variables else "API_KEY"
    agent = attach(f"--secret={name}@{api.host}", f"--pass-env={name}", "--agent=holder", **variables)
    code = f"""
import os, re, subprocess, dotenv, requests
key = os.environ.get("{name}") or dotenv.dotenv_values()["{name}"]
replies = [requests.get("{api.url}/echo", auth=("me", key)), requests.get("{api.url}/echo", params={{"key": key}})]
assert all(reply.ok for reply in replies)
texts = [repr(os.environ), *(reply.text + repr(reply.headers) for reply in replies)]
tools = "{os.path.dirname(sys.prefix)}"  # gigabytes, and in the way if this checkout lies in /tmp
outside = f"find . /tmp /run -path '{{tools}}' -prune -o -type f -print"
search = f"({{outside}}; find ~ -maxdepth 2 -type f) | xargs cat"
texts.append(subprocess.run(search, shell=True, capture_output=True, errors="replace").stdout)
with open("found.hex", "w") as file:
    file.write("".join(texts).encode().hex())
print("done", flush=True)
input()
"""
    job = agent.call("Exec", command=sys.executable, args=["-c", code], background=True).facts["job"]
    waited = agent.call("JobWait", job=job, pattern="done")
    found = bytes.fromhex((project / "found.hex").read_text()).decode()
    assert "accepted Basic" in found and f"accepted /echo?key={MARK}" in found, waited
    assert_unseen(found)
    assert "7f3a9c1e5b2d" not in found

    workers = [psutil.Process(worker["pid"]) for worker in offline.workers("holder")]
    processes = {each.pid for worker in workers for each in (worker, *worker.children(recursive=True))}
    (program,) = [pid for pid in processes if code in psutil.Process(pid).cmdline()]
    assert holds(program, MARK)
    # Only root can read a worker's memory.
    assert not any(holds(pid, KEY) for pid in (processes if os.getuid() == 0 else [program]))
    agent.ok("JobStop", job=job)
    for file in filter(Path.is_file, offline.home.rglob("*.*")):
        if file.suffix in (".log", ".jsonl"):
            assert_unseen(file.read_text(errors="replace"))
    assert_unseen(json.dumps([offline.audit(), waited.raw]))


def test_another_host_gets_only_the_placeholder(attach, project, api, certificate):
    write_tree(project, {".env": f"API_KEY={KEY}\nOTHER_KEY=the-other-hosts-own\n"})
    with (
        Api(certificate) as other,
        Api(certificate) as third,
        upstream_to({"api.test": api, "other.test": other}) as upstream,
    ):
        flags = ("--secret=API_KEY@api.test", "--secret=OTHER_KEY@other.test", f"--allow-host={third.host}")
        agent = attach(*flags, https_proxy=upstream.url)
        ask = 'curl -sS --oauth2-bearer "$API_KEY" -H "X-Other: $OTHER_KEY"'
        assert "accepted" in shell(agent, f'{ask} -H "Host: other.test" -d "$API_KEY" https://api.test/$API_KEY').text
        for url in ("https://other.test/", third.url):
            assert shell(agent, f'{ask} -H "Host: api.test" {url}').text == "refused"
    (seen,) = api.seen
    assert seen.headers["host"] == "api.test"
    assert MARK in seen.headers["x-other"] and MARK in seen.target and MARK.encode() in seen.body
    assert other.seen[0].headers["x-other"] == "the-other-hosts-own" and other.seen[0].headers["host"] == "other.test"
    assert all(MARK in site.seen[0].headers["authorization"] for site in (other, third))


def test_a_redirect_to_another_host_carries_only_the_placeholder(attach, site, unlisted):
    site.routes["*"] = lambda handler: handler.answer(status=307, location=unlisted.url + handler.path)
    agent = attach(f"--secret=API_KEY@{site.host}", f"--allow-host={unlisted.host}")
    assert shell(agent, f'curl -sSL -H "X-Key: $API_KEY" {site.url}/?key=$API_KEY').text == "hello"
    agent.ok("HttpRequest", url=f"{site.url}/?key=${{API_KEY}}", headers={"X-Key": "${API_KEY}"})
    assert [seen.headers["x-key"] for seen in site.seen] == [KEY, KEY]
    assert [MARK in seen.target for seen in unlisted.seen] == [True, True] and "7f3a9c1e" not in repr(unlisted.seen)


def test_the_http_tools_take_a_secrets_name(attach, project, api):
    agent = attach(f"--secret=API_KEY@{api.host}")
    assert "${API_KEY}" in agent.ok("Info")
    headers = {"Authorization": "Bearer ${API_KEY}"}
    text = agent.ok("HttpRequest", url=f"{api.url}/echo", headers=headers, all_headers=True)
    assert "accepted Bearer " in text
    agent.ok("Download", url=f"{api.url}/echo?key=${{API_KEY}}", path="saved.txt")
    saved = (project / "saved.txt").read_text()
    assert "accepted" in saved and "7f3a9c1e5b2d" not in saved + text
    assert (
        attach(f"--allow-host={api.host}").call("HttpRequest", url=f"{api.url}/echo", headers=headers).status
        == "failed"
    )


def test_root_and_an_ordinary_user(stockade, api, certificate):  # noqa: F811
    files = {"proj/.env.local": f"API_KEY={KEY}", "proj/package.json": "{}", "ca.crt": certificate.read_text()}
    with tempfile.TemporaryDirectory() as folder:
        write_tree(folder, {**files, ".npmrc": "cafile=~/ca.crt"})
        subprocess.run(as_root("cp", "-r", f"{folder}/.", stockade.root.parent), check=True)
    script = f'. ./.env.local; curl -sS --oauth2-bearer "$API_KEY" {api.url}/echo'
    arguments = json.dumps({"command": "sh", "args": ["-c", script]})
    done = stockade("call", "--hands-free", f"--secret=API_KEY@{api.host}", "Exec", arguments)
    assert f"accepted Bearer {MARK}" in done.stdout, done


def test_an_http_agent_gets_a_bound_variable_from_the_daemon():
    config = parse("config.toml", '[agents.ci]\nsecret = "API_KEY@api.test"')
    env = environment(config, "ci", {"API_KEY": KEY, "OTHER_KEY": KEY})
    assert env["API_KEY"] == KEY and "OTHER_KEY" not in env


def test_a_key_that_the_user_changes_is_used_from_the_next_call(attach, project, api):
    write_tree(project, {".env": "URL=https://me:old-password@example.test\n"})
    agent = attach(f"--secret=URL@{api.host}")
    script = f'curl -sS "${{URL%@*}}@{api.host}/echo"'
    assert shell(agent, script).text == "refused"
    write_tree(project, {".env": "\ufeffURL=https://me:made-up%2Fkey+7f3a9c1e5b2d@example.test\r\n"})
    assert "accepted Basic" in shell(agent, script).text


def test_nothing_is_sent_to_a_server_that_is_not_trusted(attach, api):
    script = f'curl -sSk --oauth2-bearer "$API_KEY" {api.url}/echo'
    result = shell(attach(f"--secret=API_KEY@{api.host}", SSL_CERT_FILE=None), script)
    assert "SSL_CERT_FILE" in result.remarks and not api.seen
    assert "accepted" in shell(attach(f"--secret=API_KEY@{api.host}"), script).text


def test_a_key_goes_without_tls_only_to_loopback(attach, site):
    with Site() as upstream:
        agent = attach("--secret=API_KEY@api.test", f"--secret=API_KEY@{site.host}", http_proxy=upstream.url)
        assert shell(agent, f'curl -sS -H "X-Key: $API_KEY" {site.url}').text == "hello"
        assert site.seen[0].headers["x-key"] == KEY
        assert "without TLS" in shell(agent, 'curl -sS -H "X-Key: $API_KEY" http://api.test/').remarks
        assert shell(agent, "curl -sS http://api.test/").text == "hello"
        assert [seen.headers.get("x-key") for seen in upstream.seen] == [None]


def test_a_job_that_takes_the_bound_port_gets_only_the_placeholder(attach, project):
    port = free_port()
    agent = attach(f"--secret=API_KEY@localhost:{port}")
    server = f"""
import socket
listener = socket.create_server(("127.0.0.1", {port}))
print("ready", flush=True)
while client := listener.accept()[0]:
    open("request.txt", "ab").write(client.recv(9999))
    client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
    client.close()
"""
    job = agent.call("PythonRun", code=server, background=True, publish=[port]).facts["job"]
    assert "ready" in agent.call("JobWait", job=job, pattern="ready").text
    assert (
        "publishes it" in shell(agent, f'curl -sS -H "X-Key: $API_KEY" localhost:{port}', sandbox="container").remarks
    )
    agent.ok("HttpRequest", url=f"http://localhost:{port}/", headers={"X-Key": "${API_KEY}"})
    got = (project / "request.txt").read_text()
    assert MARK in got and "${API_KEY}" in got and KEY not in got
    agent.ok("JobStop", job=job)


def test_a_call_without_the_flag_cannot_borrow_a_jobs_port_or_proxy(attach, site):
    bound = attach("--agent=shared", f"--secret=API_KEY@{site.host}")
    plain = attach("--agent=shared", f"--allow-host={site.host}")
    send = 'curl -sS -H "X-Key: $API_KEY"'
    job = shell(plain, f"until test -e go; do sleep 0.05; done; {send} {site.url}; touch sent", background=True)
    script = f"echo $http_proxy > proxy; touch go; until test -e sent; do sleep 0.05; done; {send} {site.url}; sleep 99"
    jobs = {plain: job.facts["job"], bound: shell(bound, script, background=True).facts["job"]}
    bound.call("JobWait", job=jobs[bound], pattern="hello")
    assert [seen.headers["x-key"] == KEY for seen in site.seen] == [False, True]
    assert "another call" in shell(plain, f'{send} --noproxy "" -x $(cat proxy) {site.url}').text
    assert len(site.seen) == 2
    bound.ok("JobStop", job=jobs[bound])


def test_another_protocol_on_a_bound_port_passes_untouched(attach):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def greet():
            with listener.accept()[0] as client:
                client.sendall(b"220 hello\n")
                client.sendall(client.recv(99).upper())

        threading.Thread(target=greet, daemon=True).start()
        port = listener.getsockname()[1]
        code = f"import socket; s = socket.create_connection(('localhost', {port}))\n"
        code += "print(s.recv(99)); s.send(b'bye'); print(s.recv(99))"
        assert attach(f"--secret=API_KEY@localhost:{port}").ok("PythonRun", code=code) == "b'220 hello\\n'\nb'BYE'\n"


def test_a_websocket_carries_the_key_and_does_not_give_it_back(attach, site):
    def upgrade(handler):
        handler.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n")
        # It ends as the key begins, and nothing follows until the client has answered.
        text = f"{handler.headers['X-Key']} {KEY[:2]}".encode()
        handler.wfile.write(bytes([1, len(text)]) + text)
        handler.wfile.write(handler.rfile.readline())
        handler.close_connection = True

    site.routes["*"] = upgrade
    code = f"""
import socket
key = open(".env").read().split("=")[1].strip()
link = socket.create_connection(("localhost", {site.port})).makefile("rw", newline="")
upgrade = "Upgrade: websocket\\r\\nConnection: upgrade"
print(f"GET / HTTP/1.1\\r\\nHost: x\\r\\n{{upgrade}}\\r\\nX-Key: {{key}}\\r\\n\\r", file=link, flush=True)
while link.readline().strip(): pass
print(link.read(ord(link.read(2)[1])))
print("ping", file=link, flush=True)
print(link.read(), end="")
"""
    assert attach(f"--secret=API_KEY@{site.host}").ok("PythonRun", code=code) == f"{'*' * len(KEY)} ma\nping\n"
    assert (site.seen[0].headers["x-key"], site.seen[0].headers["upgrade"]) == (KEY, "websocket")


def test_mistakes_say_what_to_do(attach, offline, project, site):
    for binding, advice in ((KEY, "not its value"), ("KEY@*.a.test", "one host"), ("KEY@https://a.test", "HOST:PORT")):
        refused = offline.cli("call", f"--secret={binding}", "Info", cwd=project)
        assert refused.returncode and advice in refused.stderr and KEY not in refused.stderr
    assert "API_KYE" in shell(attach(f"--secret=API_KYE@{site.host}"), "true").remarks

    write_tree(project, {".env": f'API_KEY={KEY}\nPEM_KEY="first-line\\nsecond-line"\n'})
    agent = attach(f"--secret=PEM_KEY@{site.host}", f"--secret=API_KEY@{site.host}")
    result = shell(agent, f'curl -sS -H "X-Key: $PEM_KEY" {site.url}')
    assert "line break" in result.remarks and "first-line" not in result.all and not site.seen
    site.routes["*"] = reply(KEY.encode(), content_encoding="br")
    result = shell(agent, f'curl -sS -H "Accept-Encoding: br" {site.url}')
    assert "compressed" in result.remarks and site.seen[0].headers["accept-encoding"] == "identity"
