"""Registries that are allowed by default. Their names lead to loopback servers, through an upstream proxy."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import write_tree
from tests.network.servers import REGISTRIES, Site, reply, upstream_to
from tests.toolchains.registries import Registry, tar

NPM = "https://registry.npmjs.org"
TOKEN = "made-up-0123456789"


@pytest.fixture
def registry(certificate):
    manifest = {"name": "greeter", "version": "1.0.0"}
    version = {**manifest, "dist": {"tarball": f"{NPM}/greeter/-/greeter-1.0.0.tgz"}}
    routes = {
        "/greeter": {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}},
        "/greeter/-/greeter-1.0.0.tgz": tar({"package.json": json.dumps(manifest)}, "package"),
        "*": {},
    }
    with Site(routes, certificate) as site:
        yield site


@pytest.fixture
def attach(offline, root, registry, certificate, tmp_path):
    write_tree(root, {"package.json": json.dumps({"name": "app", "version": "1.0.0"}), "setup.py": ""})
    with upstream_to(dict.fromkeys(REGISTRIES, registry)) as upstream:

        def attach(*flags, npmrc=f"cafile={certificate}\n", **env):
            home = write_tree(tmp_path / "user", {".npmrc": npmrc})
            return offline.connect(root, "--hands-free", *flags, env={"HOME": home, "https_proxy": upstream.url, **env})

        yield attach


def status(agent, *args):
    return agent.call("Exec", command="curl", args=["-so/dev/null", "--path-as-is", "-w%{http_code}", *args]).text


def test_npm_installs_and_audits_but_publishes_only_to_a_named_host(attach, registry, certificate):
    agent = attach()
    agent.ok("NpmInstall", packages=["greeter"])
    assert "0 vulnerabilities" in agent.ok("Exec", command="npm", args=["audit"])
    publish = {"command": "npm", "args": ["publish", "--//registry.npmjs.org/:_authToken=anybodys"]}
    refused = agent.call("Exec", **publish)
    assert refused.status == "failed" and "--allow-host registry.npmjs.org" in refused.remarks
    assert {seen.method for seen in registry.seen} == {"GET", "POST"}

    named = attach("--allow-host=registry.npmjs.org")
    named.ok("Exec", **publish)
    assert registry.seen[-1].method == "PUT"
    # It took the user's authority from Node's extras, since a `cafile` costs pnpm its parsing for each package.
    assert "cafile" not in named.ok("Exec", command="sh", args=["-c", "cat ~/.npmrc"])
    # It is a tunnel: a program that trusts only the server's own certificate gets through.
    pinned = write_tree(agent.root, {"pinned.crt": certificate.read_text()}) / "pinned.crt"
    assert status(named, "--cacert", str(pinned), NPM) == "200"
    distrusting = agent.call("Exec", command="curl", args=["--cacert", str(pinned), NPM])
    assert "--allow-host registry.npmjs.org" in distrusting.remarks


POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
LIBRARY = "<groupId>test</groupId><artifactId>greeter</artifactId><version>1</version>"
GRADLE = """
repositories { maven { url "https://repo.maven.apache.org/maven2" } }
configurations { wanted }
dependencies { wanted "test:greeter:1@pom" }
task fetch { doLast { println configurations.wanted.files } }
"""
INSTALLS = {
    "pip": ({}, "PipInstall", {"packages": ["greeter"]}),
    "uv": ({"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["greeter"]'}, "UvSync", {}),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n[dependencies]\ngreeter = "1"', "src/lib.rs": ""},
        "Exec",
        {"command": "cargo", "args": ["fetch"]},
    ),
    "go": ({"go.mod": "module a\n"}, "Exec", {"command": "go", "args": ["get", "example.test/greeter@v1.0.0"]}),
    "maven": (
        {"pom.xml": POM.format(f"<parent>{LIBRARY}</parent><artifactId>a</artifactId>")},
        "Maven",
        {"goals": ["validate"]},
    ),
    "gradle": ({"build.gradle": GRADLE}, "Exec", {"command": "gradle", "args": ["--no-daemon", "fetch"]}),
}


@pytest.mark.parametrize("manager", INSTALLS)
def test_each_manager_installs(attach, root, registry, certificate, tmp_path, manager):
    with Registry(folder := tmp_path / "packages") as packages:
        packages.url = "https://static.crates.io"
        packages.add_wheel("greeter", "1.0")
        packages.add_crate("greeter", "1.0.0", "")
        packages.add_go_module("example.test/greeter", "v1.0.0", "package greeter")
    write_tree(folder, {"maven2/test/greeter/1/greeter-1.pom": POM.format(f"{LIBRARY}<packaging>pom</packaging>")})
    registry.routes = {
        f"/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
    page = b'<a href="greeter-1.0-py3-none-any.whl">greeter-1.0-py3-none-any.whl</a>'
    registry.routes |= {"/simple/greeter/": reply(page, content_type="text/html"), "*": reply(status=404)}

    env = {"SSL_CERT_FILE": certificate, "GONOSUMDB": "*", "GOFLAGS": "-modcacherw", "PIP_CONFIG_FILE": os.devnull}
    env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"
    if manager in ("maven", "gradle"):  # the server's authority is in a Java store alone, as many companies have it
        store = tmp_path / "company.jks"
        keytool = ["keytool", "-importcert", "-noprompt", "-storetype", "JKS", "-storepass", "changeit", "-file"]
        subprocess.run([*keytool, certificate, "-keystore", store], check=True, capture_output=True)
        env = {"JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=changeit"}
    files, tool, arguments = INSTALLS[manager]
    write_tree(root, files)
    attach(npmrc="", **env).ok(tool, **arguments)
    assert registry.seen[-1].method in ("GET", "HEAD") and "greeter" in registry.seen[-1].target


def test_only_what_an_install_needs_passes(attach, registry):
    agent = attach()
    audit = f"{NPM}/-/npm/v1/security/advisories/bulk"
    for args in (
        ["-I", NPM],
        ["-dx", audit],
        ["-dx", f"{NPM}/a/b.git/git-upload-pack"],
        ["-HHost: upload.pypi.org", "https://pypi.org/"],
    ):
        assert status(agent, *args) == "200"
    assert registry.seen[-1].headers["host"] == "pypi.org"
    registry.seen.clear()
    for args in (
        ["-dx", "https://pypi.org/legacy/"],
        ["-XDELETE", f"{NPM}/a"],
        ["-XGET", "-dx", f"{NPM}/a"],
        ["-XGET", "-dx", "-HTransfer-Encoding: chunked", f"{NPM}/a"],
        ["-XPUT", "-dx", audit],
        ["-dx", "-HX-HTTP-Method-Override: PUT", audit],
        ["-dx", f"{audit}/../../../../../../a"],
        ["-dx", f"{NPM}/a?/git-upload-pack"],
        ["-HUpgrade: websocket", "-HConnection: upgrade", NPM],
    ):
        assert status(agent, *args) == "403", args
    assert not registry.seen
    assert status(agent, NPM, "--next", "-so/dev/null", "-w%{http_code}", "-dx", NPM) == "200403"
    assert len(registry.seen) == 1


def test_the_users_login_reads_packages_and_does_nothing_else(attach, offline, registry, certificate):
    agent = attach(
        "--allow-host=registry.npmjs.org", npmrc=f"cafile={certificate}\n//registry.npmjs.org/:_authToken={TOKEN}\n"
    )
    agent.ok("NpmInstall", packages=["greeter"])
    assert {seen.headers["authorization"] for seen in registry.seen} == {f"Bearer {TOKEN}"}
    assert any(line.get("used", "").endswith("/.npmrc") for line in offline.audit())
    registry.seen.clear()
    for args in (
        ["-XPUT", "-dx", f"{NPM}/app"],
        [f"{NPM}/-/npm/v1/tokens"],
        [f"{NPM}/a/%2e%2e/b"],
        ["https://pypi.org/"],
    ):
        assert status(agent, *args) == "200"
    assert TOKEN not in str(registry.seen)


def test_a_login_stays_in_its_registrys_folder(attach, registry, certificate):
    agent = attach(PIP_INDEX_URL=f"https://me:{TOKEN}@{registry.host}/pypi/simple", PIP_CERT=certificate)
    paths = {"/pypi/simple/a/": True, "/pypi/files/a": True, "/blobs/a-1.0.whl": True, "/api/keys": False}
    for path in paths:
        assert status(agent, registry.url + path) == "200"
    assert {seen.target: "authorization" in seen.headers for seen in registry.seen} == paths


def test_a_hidden_npmrc_of_the_project_signs_in_for_downloads_only(attach, root, registry):
    write_tree(root, {".npmrc": f"//registry.npmjs.org/:_authToken={TOKEN}\n"})
    agent = attach("--allow-host=registry.npmjs.org")
    agent.ok("NpmInstall", packages=["greeter"])
    assert {seen.headers["authorization"] for seen in registry.seen} == {f"Bearer {TOKEN}"}
    agent.ok("Exec", command="npm", args=["publish"])
    assert registry.seen[-1].method == "PUT" and TOKEN not in str(registry.seen[-1])


def test_a_registry_is_verified_as_the_users_settings_say(attach, registry):
    assert status(attach(npmrc=""), NPM) == "502" and not registry.seen
    assert status(attach(npmrc="strict-ssl=false\n"), NPM) == "200"
    assert status(attach(npmrc="strict-ssl=false\n"), "https://pypi.org/") == "502"
