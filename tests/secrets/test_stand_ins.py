"""Commands read a hidden file's harmless settings, and placeholders for the rest."""

import io
import shutil
from pathlib import Path

import dotenv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox.secrets.contents import contents_of
from sandbox.secrets.placeholders import PLACEHOLDER
from tests.harness import git, make_repository, write_tree
from tests.lasting.support import sh
from tests.network.conftest import site  # noqa: F401
from tests.secrets.support import KEY, VALUE, seen

HARMLESS = {
    "PORT": "3000",
    "DEBUG": "True",
    "AUTH_ENABLED": "false",
    "NODE_ENV": "development",
    "EMPTY": "",
    "ALLOWED_HOSTS": "localhost, 127.0.0.1",
    "REDIS_URL": "redis://localhost:6379/0",
    "API_URL": "http://localhost:${PORT}/api",
    "TEST_DATABASE_URL": "sqlite:///db.sqlite3",
    "TIME_ZONE": "Europe/Berlin",
    "EMAIL_BACKEND": "django.core.mail.backends.console.EmailBackend",
    "VITE_TITLE": 'Café "Zoë" #1',
    "POSTGRES_PASSWORD": "as-in-the-example",
    "SAME_KEY": "${STRIPE_KEY}",
    "AUTH_HEADER": "Bearer ${STRIPE_KEY}",
    "WEB_PORT": "${WEB_PORT:-8080}",
    "DATA_DIR": "${HOME}/data",
    "ACCESS_TOKEN_EXPIRE_MINUTES": "30",
    "JWT_ALGORITHM": "HS256",
    "MODEL_BASE_URL": "https://api.example.invalid/v1",
    "AUTH_URL": "http://localhost:3000/api/auth",
}
SECRET = {
    "STRIPE_KEY": f"sk_test_{VALUE}",
    "DATABASE_URL": f"postgres://app:{VALUE}@db.example.invalid/app",
    "BLOB": VALUE,
    "PIN_SECRET": "1234",
    "HOOK": f"http://localhost/hook?token={VALUE}",
    "VITE_API_KEY": VALUE,
    "SIGNER": KEY,
    "TOKEN_URL": VALUE,
    "RPC_URL": f"https://node.example.invalid/v2/{VALUE}",
    "ALERT_URL": "https://push.example.invalid/onlymyphoneknows",
    "FALLBACK": f"${{PORT:-{VALUE}}}",
    "JOINED": f"${{PORT}}{VALUE}",
}
ENV = f"# OLD_KEY={VALUE}\n" + "".join(f"{name}='{value}'\n" for name, value in (SECRET | HARMLESS).items())


@pytest.fixture
def agent(connect, root):
    write_tree(root, {".env": ENV, ".env.example": "POSTGRES_PASSWORD=as-in-the-example\nBLOB=other\n"})
    return connect(root, "--allow-command=sh")


def values_in(text):
    return dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)


def stand_in(root, content):
    return (contents_of(str(write_tree(root, {".env": content}) / ".env"), ".env").stand_in or b"").decode()


def test_harmless_settings_work_and_secrets_are_placeholders(agent):
    text = seen(agent, "cat .env")
    shown = {name: PLACEHOLDER.sub("*", value) for name, value in values_in(text).items()}
    kept = {"STRIPE_KEY": "sk_test_*", "DATABASE_URL": "postgres://app:*@db.example.invalid/app", "HOOK": "http://*"}
    kept |= dict.fromkeys(("RPC_URL", "ALERT_URL"), "https://*")
    assert shown == HARMLESS | dict.fromkeys(SECRET, "*") | kept and "madeUp" not in text
    assert seen(agent, '. ./.env; echo "$VITE_TITLE $API_URL"') == 'Café "Zoë" #1 http://localhost:3000/api\n'


@pytest.mark.parametrize(
    "spelling",
    ["\ufeff" + ENV, ENV.replace("\n", "\r\n"), ENV.rstrip(), ENV + KEY + "abcD12==\n", ENV.encode("utf-16")],
    ids=["bom", "crlf", "no last newline", "pasted key", "utf-16"],
)
def test_a_file_as_people_save_it_gives_the_same_stand_in(root, spelling):
    assert stand_in(root, spelling) == stand_in(root, ENV)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"\n\n\"'=# \\$", "A_KEY=", f"URL=https://me:{VALUE}@host ", "export ", VALUE])))
def test_no_value_gets_through_however_broken_the_file_is(root, pieces):
    assert all(VALUE not in value for value in values_in(stand_in(root, "".join(pieces))).values())


def test_a_placeholder_lasts_and_tells_nothing_of_its_value(root, outside):
    first = stand_in(root, guesses := "A=one-guess\nB=another\nURL=postgres://me:one-guess@db\n")
    assert stand_in(root, guesses.replace("one-guess", "a-much-longer-one")) == first != stand_in(outside, guesses)
    shown = values_in(first)
    assert shown["A"] != shown["B"] and shown["URL"] == f"postgres://me:{shown['A']}@db"


def test_file_tools_refuse_it_and_say_which_names_it_has(agent):
    refused = agent.call("Cat", path=".env")
    assert refused.status == "denied" and all(name in refused.all for name in SECRET | HARMLESS)


def test_a_failure_is_told_the_way_on_only_if_a_placeholder_may_be_why(agent):
    for script in (". ./.en?; echo refused $STRIPE_KEY; false", "echo 401 Unauthorized; false"):
        remarks = sh(agent, script).remarks
        assert all(word in remarks for word in ("STRIPE_KEY", "--secret", "--expose .env", ".env.example")), remarks
    assert "--expose" not in sh(agent, "echo 1 test failed; false").remarks
    assert "--expose" not in sh(agent, "echo CONNECT tunnel failed, response 403; false").remarks


@pytest.mark.parametrize(("name", "content"), [("server.pem", KEY), (".env.json", f'{{"key": "{VALUE}"}}')])
def test_a_file_with_no_settings_fails_to_open_and_says_why(agent, root, name, content):
    write_tree(root, {name: content})
    result = sh(agent, f"cat {name[:-1]}?")
    assert result.status == "failed" and f"{name}` is a hidden file" in result.remarks, result


def test_a_commands_git_cannot_store_a_stand_in(agent, root):
    write_tree(root, {"fixture/.env.example": "A=1", "a": ""})
    result = sh(agent, "git init -q; git add --all; git add --force .env; git add a .env.example")
    assert result.text.count("fatal: .env") == 2 and "add it to .gitignore" in result.text, result
    assert git(root, "ls-files").split() == [".env.example", "a"]
    assert sh(agent, "cd /tmp; git init -q x; cd x; printf A=1 > .env; git add .env; git show :.env").text == "A=1"


def test_a_hook_reads_the_stand_in_and_cannot_stage_it(connect, root):
    make_repository(root, {"a": "", ".gitignore": "hook.txt"})
    hook = "#!/bin/sh\n. ./.env; echo $PORT $BLOB > hook.txt; git add --force .env; git add --all; exit 0\n"
    write_tree(root, {".env": ENV, "a": "changed", ".git/hooks/pre-commit": hook})
    (root / ".git/hooks/pre-commit").chmod(0o755)
    agent = connect(root)
    assert agent.call("GitAdd", paths=[".env"], force=True).status == "denied"
    agent.ok("GitCommit", message="Change", paths=["."])
    assert (root / "hook.txt").read_text().startswith("3000 stockadeplaceholder")
    agent.ok("GitStash", untracked=True)
    assert ".env" not in git(root, "log", "--all", "--name-only") + git(root, "ls-files")
    assert (root / ".env").read_text() == ENV


def test_vite_builds_from_the_users_env_with_no_flag_for_it(connect, root):
    vite = Path(shutil.which("vitest")).resolve().parent.parent / "vite"
    write_tree(root, {"index.html": "<title>%VITE_TITLE% %VITE_API_KEY%</title>", ".env": ENV})
    connect(root, "--read-root", vite.parent).ok("Exec", command=f"{vite}/bin/vite.js", args=["build"])
    assert f"<title>{HARMLESS['VITE_TITLE']} stockadeplaceholder" in (root / "dist/index.html").read_text()


def test_a_copy_of_a_stand_in_is_an_ordinary_file_until_the_user_puts_a_key_in_it(connect, root, site):  # noqa: F811
    write_tree(root, {".env": f"PORT=1\nAPI_KEY=sk_test_{VALUE}\n", ".npmrc": f"//a.invalid/:_authToken={VALUE}\n"})
    agent = connect(root, "--hands-free", f"--secret=API_KEY@{site.host}")
    build = "rm -rf out && mkdir out && cp .env .npmrc out/ && cp .env .env.local && echo DEBUG=1 >> .env.local"
    for _ in range(2):
        assert (result := sh(agent, build)).status == "ok" and "Hidden from now on" not in result.remarks, result
    assert PLACEHOLDER.search(agent.ok("Cat", path=".env.local"))
    assert sh(agent, f'. ./.env.local; curl -sS -H "X-Key: $API_KEY" {site.url}').text == "hello"
    assert site.seen[0].headers["x-key"] == f"sk_test_{VALUE}"

    with open(root / ".env.local", "a") as file:
        file.write("OTHER_KEY=anotherMadeUp98765\n")
    assert agent.call("Cat", path=".env.local").status == "denied"
    assert "anotherMadeUp" not in (text := seen(agent, "cat .env.local")) and "OTHER_KEY=" in text
    assert PLACEHOLDER.search(sh(agent, "cat .env").text)
