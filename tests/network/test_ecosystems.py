"""Real installers with no setting and no flag. The public registries' names lead to a loopback server."""

import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.harness import TEST_PROGRAMS, git, make_repository, user_environment, write_tree
from tests.lasting.support import says, sh
from tests.network.servers import Site, make_certificate, reply, upstream_to
from tests.sandbox.box import link, write_programs
from tests.toolchains.registries import Registry

pytestmark = pytest.mark.slow

MANAGERS = Path(TEST_PROGRAMS).parent / "managers"
GEM = {
    "greet.gemspec": 'Gem::Specification.new("greet", "1.0") { |it| it.summary = it.author = it.executable = "greet" }',
    "bin/greet": "#!/usr/bin/env ruby\nputs 'greet'",
}
BY_FILE = {
    "Gemfile": "rubygems.org",
    "composer.json": "repo.packagist.org",
    "src/App.csproj": "api.nuget.org",
    "build.gradle.kts": "plugins.gradle.org",
    "pom.xml": "repo.maven.apache.org",
    "mix.exs": "repo.hex.pm",
    "deno.json": "jsr.io",
    "bun.lock": "registry.npmjs.org",
    "environment.yml": "conda.anaconda.org",
}
HOSTS = (*BY_FILE.values(), "registry.yarnpkg.com", "index.rubygems.org", "pypi.org", "index.crates.io")
HOSTS += ("proxy.golang.org", "packagist.org", "api.github.com", "codeload.github.com")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"), *HOSTS)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("packages")) as packages:
        packages.url = "https://registry.npmjs.org"
        for name, code in {"greet": "console.log('greet')", "create-app": "fs.writeFileSync('made', '')"}.items():
            script = f"#!/usr/bin/env node\nconst fs = require('fs'); {code}"
            packages.add_npm(name, "1.0.0", {"cli.js": script}, bin={name: "cli.js"})
        packages.pins = {}
        for name, archive in (("pnpm", "pnpm-*.tgz"), ("yarn", "yarnpkg-*.tgz")):
            content = next(MANAGERS.glob(archive)).read_bytes()
            version = packages.add_npm_archive(content)["version"]
            packages.pins[name] = f"{name}@{version}"
            packages.pins[f"{name} with hash"] = f"{name}@{version}+sha512.{hashlib.sha512(content).hexdigest()}"
        packages.add_wheel("greet", "1.0", "def main(): print('greet')", script="greet")
        gem = write_tree(tmp_path_factory.mktemp("gem"), GEM)
        packages.add_gems({gem / "greet.gemspec": gem})
        packages.url = "https://index.crates.io"
        packages.add_crate("greet", "1.0.0", 'fn main() { println!("greet") }', file="main.rs")
        packages.add_go_module("example.test/greet", "v1.0.0", 'package main\nfunc main() { println("greet") }')
        dist = {"type": "zip", "url": "https://api.github.com/repos/acme/greet/zipball/1"}
        listing = {"packages": {"acme/greet": [{"name": "acme/greet", "version": "1.0.0", "dist": dist}]}}
        index = {"metadata-url": "/p2/%package%.json", "notify-batch": "https://packagist.org/downloads/"}
        write_tree(packages.folder, {"packages.json": json.dumps(index), "p2/acme/greet.json": json.dumps(listing)})
        with zipfile.ZipFile(packages.folder / "greet.zip", "w") as archive:
            archive.writestr("greet-1/greet.php", "greet")
        yield packages


@pytest.fixture(scope="module")
def upstream(packages, certificate):
    files = [path for path in packages.folder.rglob("*") if path.is_file()]
    routes = {f"/{path.relative_to(packages.folder)}": path.read_bytes() for path in files}
    routes |= {"/@yarnpkg%2fcli-dist": routes["/@yarnpkg/cli-dist"], "/hello": b"hello", "*": reply(status=404)}
    for version, page in json.loads(routes["/pnpm"])["versions"].items():  # as Corepack asks
        routes |= {f"/pnpm/{version}": page, f"/pnpm/-/pnpm-{version}.tgz": routes[f"/files/pnpm-{version}.tgz"]}
    routes["/simple/greet/"] = reply(b'<a href="greet-1.0-py3-none-any.whl">greet</a>', content_type="text/html")
    routes["/repos/acme/greet/zipball/1"] = reply(status=302, location="https://codeload.github.com/greet.zip")
    with Site(routes, certificate) as site, upstream_to(dict.fromkeys(HOSTS, site)) as upstream:
        yield upstream


@pytest.fixture
def attach(offline, root, upstream, certificate, tmp_path):
    """The user has Corepack and Yarn 1, no pnpm, and folders of their own on PATH."""
    home, path = tmp_path / "user", user_environment()["PATH"]
    link(home / ".local/bin/corepack", (MANAGERS / "node_modules/.bin/corepack").resolve())
    for name in ("node", "npm", "yarn", "uv", "go"):
        link(home / ".local/bin" / name, os.path.realpath(shutil.which(name, path=path)))
    rust = os.path.dirname(shutil.which("cargo", path=path))
    env = dict.fromkeys(name for name in os.environ if "REGISTRY" in name.upper() or "INDEX" in name)
    env |= {"HOME": home, "PATH": f"{home}/.local/bin:/usr/bin:/bin:{rust}", "https_proxy": upstream.url}
    env |= {"SSL_CERT_FILE": certificate, "GONOSUMDB": "*", "PIP_CONFIG_FILE": os.devnull}
    env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"
    return lambda at=root, approve="all", **more: offline.connect(at, "--hands-free", env=env | more, approve=approve)


def run(agent, line, **options):
    """What it prints, however long a loaded machine takes."""
    command, *args = line.split()
    return finished(agent, "Exec", command=command, args=args, **options)


def finished(agent, tool, **arguments):
    result = agent.call(tool, **arguments)
    job, text = result.facts.get("job"), result.text
    while result.status == "running":
        text += (result := agent.call("JobWait", job=job)).text
    assert result.status == "ok", text + result.remarks
    return text


@pytest.mark.parametrize(
    "install",
    [
        "npm install --global greet",
        "pnpm add --global greet",
        "gem install greet",
        "uv tool install greet",
        "pipx install greet",
        "cargo install greet",
        "go install example.test/greet@v1.0.0",
    ],
)
def test_an_installer_works_in_an_empty_folder_and_exec_finds_its_program(attach, root, tmp_path, install):
    agent, before = attach(), set((tmp_path / "user").rglob("*"))
    assert agent.call("Exec", command="greet").status != "ok"
    run(agent, install)
    assert run(agent, "greet") == "greet\n"
    assert not any(root.iterdir()) and set((tmp_path / "user").rglob("*")) == before
    if install.startswith("go "):
        assert says(agent, "$(go env GOPATH)/bin/greet") == "greet"


def test_npm_creates_a_project_in_an_empty_folder(attach, root):
    assert sh(attach(), "mkdir app && cd app && npm create --yes app").status == "ok"
    assert (root / "app/made").exists()


def test_bundler_installs_and_keeps_the_users_login_out(attach, root, tmp_path):
    write_tree(root, {"Gemfile": 'source "https://rubygems.org"\ngem "greet"\n'})
    config = '---\nBUNDLE_GEMS__EXAMPLE__TEST: "me:made-up-0123"\nBUNDLE_JOBS: "3"\n'
    write_tree(tmp_path / "user", {".bundle/config": config})
    agent = attach(BUNDLE_OTHER__TEST="me:made-up-4567")
    run(agent, "bundle install")
    assert run(agent, "bundle exec greet") == "greet\n"
    assert sorted(os.listdir(root)) == ["Gemfile", "Gemfile.lock"]
    seen = says(agent, "cat ~/.bundle/config; env")
    assert "BUNDLE_JOBS" in seen and "BUNDLE_GEMS" not in seen and "BUNDLE_OTHER" not in seen


def test_github_is_a_question_for_composer_and_gradle(attach, offline, root, upstream):
    write_tree(root, {"composer.json": json.dumps({"require": {"acme/greet": "1.0.0"}}), "build.gradle": ""})
    agent = attach(approve=None)
    assert "approval" in agent.call("Exec", command="curl", args=["https://github.com/acme/greet/data"]).facts
    refused = agent.call("Exec", command="composer", args=["install"])
    assert refused.status == "failed" and "api.github.com" in refused.remarks, refused
    assert not any("github.com" in str(request) for request in upstream.seen)
    assert offline.cli("approve", refused.facts["approval"], "--workspace").returncode == 0
    run(agent, "composer install")
    assert (root / "vendor/acme/greet/greet.php").read_text() == "greet"


def monorepo(root, pin):
    files = {
        "package.json": json.dumps({"packageManager": pin, "scripts": {"all": "pnpm --recursive run hello"}}),
        "pnpm-workspace.yaml": "packages: [web]\n",
        "web/package.json": json.dumps({"name": "web", "dependencies": {"greet": "1"}, "scripts": {"hello": "greet"}}),
        ".gitignore": "node_modules\n",
    }
    return make_repository(root, files)


def test_the_pinned_pnpm_serves_tools_scripts_and_hooks_on_a_host_without_one(attach, root, packages):
    write_programs(monorepo(root, packages.pins["pnpm with hash"]) / ".git/hooks", {"pre-commit": "pnpm --version"})
    agent, version = attach(), packages.pins["pnpm"].partition("@")[2]
    assert '"PnpmInstall"' in agent.ok("ToolSearch", query="PnpmInstall")
    finished(agent, "PnpmInstall")
    assert "greet\n" in finished(agent, "NpmRun", script="all")
    run(agent, "pnpm install --frozen-lockfile")
    assert git(root, "status", "--porcelain") == "?? pnpm-lock.yaml\n"
    assert version in finished(agent, "GitCommit", message="Empty", allow_empty=True)
    run(agent, "corepack enable")
    assert says(agent, "cd web; ~/.programs/bin/pnpm --version") == version


def test_a_pin_wins_over_another_version_and_a_wrong_one_says_so(attach, root, tmp_path, packages):
    write_programs(tmp_path / "user/.local/bin", {"pnpm": "echo the users"})
    agent = attach()
    assert run(agent, "pnpm --version") == "the users\n"
    write_tree(root, {"package.json": '\ufeff{\r\n  "packageManager": "pnpm@10"\r\n}\r\n'})
    assert run(agent, "pnpm --version").split()[-1] == packages.pins["pnpm"].partition("@")[2]
    for pin, cause in (("pnpm@99.0.0", "packageManager"), (f"{packages.pins['pnpm']}+sha512.00", "Mismatch hashes")):
        write_tree(root, {"package.json": json.dumps({"packageManager": pin})})
        failed = agent.call("Exec", command="pnpm", args=["--version"])
        assert failed.status == "failed" and cause in failed.text, failed


def test_yarn_4_installs_through_make_and_exec(attach, root, packages):
    manifest = {"packageManager": packages.pins["yarn"], "dependencies": {"greet": "1"}}
    write_tree(root, {"package.json": json.dumps(manifest), "Makefile": "all:\n\tyarn install\n"})
    agent = attach(CI=None, GITHUB_ACTIONS=None, YARN_NPM_MINIMAL_AGE_GATE="0")
    finished(agent, "Make")
    assert run(agent, "yarn run greet") == "greet\n" and (root / ".pnp.cjs").exists()


def test_each_ecosystems_file_opens_its_registry_for_downloads_and_no_other(attach, root):
    def status(*args):
        return agent.call("Exec", command="curl", args=["-so/dev/null", "-w%{http_code}", *args]).text

    agent = attach()
    for file, host in BY_FILE.items():
        assert host not in agent.ok("Info")
        write_tree(root, {file: ""})
        assert [status(f"https://{host}/hello"), status("-dx", f"https://{host}/hello")] == ["200", "403"], host
        (root / file).unlink()
        write_tree(root, {f"after-{host}": ""})
