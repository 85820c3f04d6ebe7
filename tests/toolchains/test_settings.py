"""The user's package-manager settings, as a sandbox sees them."""

import re
import tomllib

import pytest

from protocol.grants import Grants
from protocol.levels import Level
from protocol.workspace import Workspace
from sandbox.discovery.settings import additions
from sandbox.plan.model import Exposure, Request
from tests.harness import write_tree

SECRET = "s3cr3t-throwaway"
FILES = {
    ".config/pip/pip.conf": f"""\
[global]
# index-url = https://old:{SECRET}@old.example/simple
timeout = 60
proxy = http://corporate.example:3128
extra-index-url =
    https://other.example:8443/simple?token={SECRET}
    https://me:{SECRET}@mirror.example/simple
""",
    ".npmrc": f"""\
@us:registry=https://mirror.example/npm/
//mirror.example/npm/:_authToken={SECRET}
//mirror.example/npm/:_password = "{SECRET}"
_auth={SECRET}
https-proxy=http://corporate.example:3128
timeout=60 ; was {SECRET}
""",
    ".yarnrc": f'registry "https://{SECRET}@mirror.example"\n"//mirror.example/:_authToken" "{SECRET}"\ntimeout 60\n',
    ".yarnrc.yml": f"""\
timeout: 60
httpProxy: http://corporate.example:3128
npmScopes:
  us: {{npmRegistryServer: "https://mirror.example", npmAuthToken: {SECRET}, npmAuthIdent: "me:{SECRET}"}}
""",
    ".cargo/config.toml": f'''\
[http]
timeout = 60
proxy = "http://corporate.example:3128"
[registries]
us = {{ index = "sparse+https://mirror.example/", token = """
{SECRET}""" }}
''',
    ".config/go/env": f"GOPROXY=https://me:{SECRET}@mirror.example|direct\ntimeout=60\n",
    ".m2/settings.xml": f"""\
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- {SECRET} -->
  <servers><server><configuration><value>{SECRET}</value></configuration></server></servers>
  <proxies><proxy><host>corporate.example</host></proxy></proxies>
  <mirrors><mirror><url>https://mirror.example/maven</url></mirror></mirrors>
  <profiles><profile><properties><timeout>60</timeout><gpg.passphrase>{SECRET}</gpg.passphrase></properties></profile>
  </profiles>
</settings>
""",
}


@pytest.fixture
def home(tmp_path):
    return write_tree(tmp_path / "user", FILES)


def plan(home, root, env=None, **grants):
    variables = tuple({"HOME": str(home), **(env or {})}.items())
    return additions(
        Request(level=Level.DIR, workspace=Workspace(root=str(root)), env=variables, grants=Grants(**grants))
    )


@pytest.mark.parametrize("name", FILES)
def test_a_file_keeps_its_mirror_and_loses_its_secrets(home, root, name):
    added = plan(home, root, settings=(f"~/{name}",))
    (view,) = added.views
    shown = view.content.decode()
    assert (view.path, view.exposure) == (str(home / name), Exposure.TEXT)
    assert "timeout" in shown and "60" in shown and "https://mirror.example" in shown
    assert SECRET not in shown and "corporate" not in shown
    assert set(added.hosts) - {"other.example:8443"} == {"mirror.example:443"}
    assert str(home / name) in added.watched


@pytest.mark.parametrize(
    ("name", "text", "host", "folder", "header"),
    [
        (".npmrc", "//m.example/:_authToken=${MY_TOKEN?}\n", "m.example:443", "/", f"Bearer {SECRET}"),
        (".npmrc", '\ufeff//m.example:8443/npm/:_auth="bWU6cHc="\r\n', "m.example:8443", "/npm/", "Basic bWU6cHc="),
        (".npmrc", "//m.example/a:username=me\n//m.example/a:_password=cHc=", "m.example:443", "/a/", "Basic bWU6cHc="),
        (
            "pip.conf",
            "[install]\nindex-url = https://me:%70w@m.example/a/simple/",
            "m.example:443",
            "/a/",
            "Basic bWU6cHc=",
        ),
        ("pip.conf", "[install] # a\n--Index_URL : https://me:pw@m.example", "m.example:443", "/", "Basic bWU6cHc="),
        ("pip.conf", "[install]\nindex-url=https://me:p,w@m.example", "m.example:443", "/", "Basic bWU6cCx3"),
        (".npmrc", "//${PLACE}/:_authToken=${MY_TOKEN}#old", "m.example:443", "/", f"Bearer {SECRET}"),
        (".npmrc", "//m.example/:_authToken=${MY_TOKEN:-none}", "m.example:443", "/", f"Bearer {SECRET}"),
        (".npmrc", "//m.example/:_authToken=${UNSET-pw}", "m.example:443", "/", "Bearer pw"),
        ("npm-config", "a=1\n  //m.example/:_authToken=pw", "m.example:443", "/", "Bearer pw"),
        ("uv.toml", '[[index]]\nurl = "https://netrc.example/simple"', "netrc.example:443", "/", "Basic bWU6cHc="),
        ("env", "GOPROXY=https://me:pw@m.example|direct", "m.example:443", "/", "Basic bWU6cHc="),
    ],
)
def test_a_login_goes_to_the_proxy_and_not_into_the_sandbox(home, root, name, text, host, folder, header):
    netrc = "machine netrc.example login me password pw\nmachine unnamed.example login me password other\n"
    write_tree(home, {name: text, ".netrc": netrc})
    added = plan(home, root, {"MY_TOKEN": SECRET, "PLACE": "m.example"}, settings=(f"~/{name}",))
    assert [(it.host, it.folder, it.header, it.allows_http) for it in added.servers.logins] == [
        (host, folder, header, False)
    ]
    assert not re.search(f"{SECRET}|cHc|pw|%70w", added.views[0].content.decode())


def test_a_file_that_cannot_be_parsed_is_shown_empty(home, root):
    assert tomllib.loads(plan(home, root, settings=("~/.cargo/config.toml",)).views[0].content.decode())["http"]
    write_tree(home, {".cargo/config.toml": f'token = "{SECRET}'})
    assert plan(home, root, settings=("~/.cargo/config.toml",)).views[0].content == b""


def test_variables_name_mirrors_and_lose_their_passwords(home, root):
    env = {
        "PIP_INDEX_URL": f"http://me:{SECRET}@[::1]:3141/simple",
        "NPM_CONFIG_REGISTRY": "http://mirror.example",
        "UNRELATED": "https://unrelated.example",
    }
    added = plan(home, root, env, mirror_variables=("PIP_INDEX_URL", "npm_config_*registry"))
    assert added.hosts == ("[::1]:3141", "mirror.example:80")
    assert dict(added.env)["PIP_INDEX_URL"] == "http://[::1]:3141/simple"
    assert "UNRELATED" not in dict(added.env)


def test_local_folders_become_readable_but_never_wide_ones(home, root, outside):
    write_tree(outside, {"wheels/a.whl": "", "index/simple/a/index.html": "", "index/files/a.whl": ""})
    (root / "link").symlink_to(home / ".config")
    named = f"{outside}/wheels file://{outside}/index/simple / {home} ~/ /etc /proc/self {root}/link {outside}/absent"
    added = plan(home, root, {"PIP_FIND_LINKS": named}, mirror_variables=("PIP_FIND_LINKS",))
    assert {view.path for view in added.views} == {f"{outside}/{n}" for n in ("wheels", "index/simple", "index/files")}
    assert {view.exposure for view in added.views} == {Exposure.READ}


def test_a_file_that_the_agent_can_write_names_nothing(home, root, outside):
    settings = {"pip.conf": "[global]\nindex-url = https://mirror.example\n"}
    for folder, hosts in ((outside, ("mirror.example:443",)), (root, ())):
        env = {"PIP_CONFIG_FILE": str(write_tree(folder, settings) / "pip.conf")}
        assert plan(home, root, env, settings=("$PIP_CONFIG_FILE",)).hosts == hosts


def test_a_warm_sandbox_follows_the_users_file_and_never_sees_a_new_token(connect, root, home):
    write_tree(home, {".npmrc": "timeout=60\n"})
    agent = connect(root, env={"HOME": home})
    show = "console.log(require('fs').readFileSync(process.env.HOME + '/.npmrc', 'utf8'))"
    assert agent.ok("NodeRun", code=show) == "timeout=60\n\n"
    write_tree(home, {".npmrc": f"timeout=120\n_authToken={SECRET}\n"})
    assert agent.ok("NodeRun", code=show) == "timeout=120\n\n"
