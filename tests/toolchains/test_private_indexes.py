"""Settings with which plain pip and npm reach a private registry do so in a sandbox, which never has the login."""

import base64

import pytest

from tests.harness import write_tree
from tests.network.servers import upstream_to
from tests.toolchains.registries import Registry

TOKEN = "made-up-0123456789"
BASIC = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
NPMRC = "registry=http://HERE/\n//HERE/:_authToken=${NPM_TOKEN?}\n"
NPM = {
    "optional variable": (f"Bearer {TOKEN}", {".npmrc": NPMRC}, {}),
    "global file": (f"Bearer {TOKEN}", {"npm-global": NPMRC}, {"NPM_CONFIG_GLOBALCONFIG": "~/npm-global"}),
    "variables alone": (
        f"Bearer {TOKEN}",
        {},
        {"npm_config_registry": "http://HERE/", "npm_config_//HERE/:_authToken": TOKEN},
    ),
    "registry in a variable": (BASIC, {".npmrc": "registry=${OURS}\n"}, {"OURS": f"http://me:{TOKEN}@HERE/"}),
}


@pytest.fixture
def attach(connect, root, tmp_path):
    """If a setting is lost, the request for the public registry ends at a proxy that knows no host."""
    home = tmp_path / "user"

    def attach(registry, files, env):
        def filled(text):
            return text.replace("HERE", registry.address).replace("~", str(home))

        write_tree(home, {name: filled(text) for name, text in files.items()})
        closed = {"https_proxy": upstream.url, "HTTPS_PROXY": upstream.url, "no_proxy": "", "NO_PROXY": ""}
        closed |= {"npm_config_fetch_retries": "0", "PIP_RETRIES": "0"}
        own = {filled(name): filled(value) for name, value in env.items()}
        return connect(root, "--hands-free", env={"HOME": home, **closed, **own})

    with upstream_to({}) as upstream:
        yield attach


def assert_no_login_inside(agent):
    # Results are masked, so the search must happen inside.
    search = f'{{ env; cat ~/.npmrc ~/npm-global ~/.config/pip/pip.conf; }} 2>&1 | grep -c "{TOKEN[:-1]}[9]"'
    assert agent.call("Exec", command="sh", args=["-c", search]).text == "0\n"


@pytest.mark.parametrize("case", NPM)
def test_npm(attach, root, tmp_path, case):
    header, files, env = NPM[case]
    write_tree(root, {"package.json": '{"name": "app"}'})
    with Registry(tmp_path / "served", header) as registry:
        registry.add_npm("greeter", "1.0.0", {"index.js": ""})
        agent = attach(registry, files, {"NPM_TOKEN": TOKEN, **env})
        agent.ok("NpmInstall", packages=["greeter"])
    assert (root / "node_modules/greeter/index.js").exists()
    assert_no_login_inside(agent)


def test_pip_with_an_index_for_install_alone(attach, root, tmp_path):
    write_tree(root, {"requirements.txt": "greeter\n"})
    files = {".config/pip/pip.conf": f"[install]\nindex-url = http://me:{TOKEN}@HERE/simple\n"}
    with Registry(tmp_path / "served", BASIC) as registry:
        registry.add_wheel("greeter", "1.0")
        agent = attach(registry, files, {})
        assert "greeter-1.0" in agent.ok("PipInstall", requirements=["requirements.txt"])
    assert_no_login_inside(agent)
