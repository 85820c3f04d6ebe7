"""The package ecosystems: how each is recognised, and the registries, caches and settings that its commands get."""

import os
from typing import Any, NamedTuple

from protocol.grants import Grants, Network


class Ecosystem(NamedTuple):
    markers: tuple[str, ...]
    """Globs for names in the root or one folder down. A package.json's `packageManager` counts as such a name."""
    programs: tuple[str, ...]
    """A call that starts one of these gets the grants in any folder, so that it can begin a project."""
    grants: Grants


def _registries(*hosts: str, **more: Any) -> Grants:
    return Grants(network=Network.LISTED, hosts=tuple(f"{host}:443" for host in hosts), has_registries=True, **more)


def _in_caches(*names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for folder in ("~/.cache", "$XDG_CACHE_HOME") for name in names)


def _in_config(*names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for folder in ("~/.config", "$XDG_CONFIG_HOME") for name in names)


def _in_cargo_home(*names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for folder in ("~/.cargo", "$CARGO_HOME") for name in names)


def _shim(name: str) -> Grants:
    return Grants(shims=(f"{os.path.dirname(os.path.abspath(__file__))}/shims/{name}",))


_PYTHON = _registries(
    "pypi.org",
    "files.pythonhosted.org",
    caches=_in_caches("pip", "uv"),
    settings=(
        *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE"),
        *("/etc/uv/uv.toml", "$UV_CONFIG_FILE", *_in_config("pip/pip.conf", "uv/uv.toml")),
    ),
    mirror_variables=(
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONSTRAINT", "PIP_CERT", "PIP_TRUSTED_HOST"),
        *("PIP_NO_INDEX", "PIP_CONFIG_FILE", "UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
        *("UV_FIND_LINKS", "UV_CONSTRAINT", "UV_CONFIG_FILE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
    ),
    env=(
        ("PIP_NO_INPUT", "1"),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
        ("PIP_ROOT_USER_ACTION", "ignore"),
        ("UV_LINK_MODE", "copy"),  # the cache is another mount, which no hard link crosses
        ("UV_PYTHON_DOWNLOADS", "manual"),  # a `.venv` on a Python fetched in here would not work outside
    ),
)
_NPM = _registries(
    "registry.npmjs.org",
    settings=(
        *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "$NVM_BIN/../etc/npmrc"),
        *("$NPM_CONFIG_GLOBALCONFIG", "$npm_config_globalconfig"),
        *("$NPM_CONFIG_PREFIX/etc/npmrc", "$npm_config_prefix/etc/npmrc"),
        *("~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
    ),
    mirror_variables=(
        *("npm_config_*registry", "npm_config_cafile", "npm_config_userconfig", "npm_config_globalconfig"),
        *("npm_config_//*", "NODE_EXTRA_CA_CERTS"),
    ),
)
_NODE = (_NPM | _shim("corepack")) | _registries(
    "registry.yarnpkg.com",
    "repo.yarnpkg.com",  # Corepack fetches Yarn from here
    "nodejs.org",  # and node-gyp fetches Node's headers from here
    caches=(
        *("~/.npm", "~/.yarn/berry", "~/.local/share/pnpm/store", "$XDG_DATA_HOME/pnpm/store", "$PNPM_HOME/store"),
        *_in_caches("yarn", "pnpm", "node-gyp", "node/corepack"),
    ),
    settings=("~/.yarnrc", "~/.yarnrc.yml", *_in_config("pnpm/rc", "pnpm/config.yaml", "pnpm/auth.ini")),
    mirror_variables=(
        *("pnpm_config_*registry", "pnpm_config_minimum_release_age*", "npm_config_nodedir"),
        *("YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY"),
    ),
    env=(("npm_config_update_notifier", "false"), ("npm_config_fund", "false")),
)
_MAVEN_CENTRAL = ("repo.maven.apache.org", "repo1.maven.org")

# An agent can give itself any row. So none has a host such as github.com, which shows a repository's owner the paths
# that were asked for. The user is asked about those.
ECOSYSTEMS = {
    "python": Ecosystem(
        ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "*.py"),
        ("pip", "pip3", "pipx", "uv", "uvx", "poetry", "pdm", "hatch", "pipenv"),
        _PYTHON,
    ),
    "node": Ecosystem(("package.json",), ("npm", "npx", "corepack"), _NODE),
    "pnpm": Ecosystem(("pnpm-lock.yaml", "pnpm-workspace.yaml", "pnpm@*"), ("pnpm",), _NODE | _shim("pnpm")),
    "yarn": Ecosystem(("yarn.lock", ".yarnrc.yml", "yarn@*"), ("yarn",), _NODE | _shim("yarn")),
    "bun": Ecosystem(("bun.lock", "bun.lockb", "bunfig.toml"), ("bun", "bunx"), _NPM),
    "deno": Ecosystem(
        ("deno.json", "deno.jsonc", "deno.lock"),
        ("deno",),
        _NPM | _registries("jsr.io", "npm.jsr.io", "deno.land", mirror_variables=("JSR_URL",)),
    ),
    "rust": Ecosystem(
        ("Cargo.toml",),
        ("cargo",),
        _registries(
            "index.crates.io",
            "static.crates.io",
            caches=_in_cargo_home("registry", "git"),
            settings=_in_cargo_home("config.toml", "config"),
            mirror_variables=("CARGO_REGISTRIES_*_INDEX", "CARGO_HTTP_CAINFO", "CARGO_NET_OFFLINE"),
            env=(("CARGO_TERM_COLOR", "never"),),
        ),
    ),
    "go": Ecosystem(
        ("go.mod", "go.work"),
        ("go",),
        _registries(
            "proxy.golang.org",
            "sum.golang.org",
            caches=("~/go/pkg", "$GOPATH/pkg", "$GOMODCACHE", *_in_caches("go-build"), "$GOCACHE"),
            settings=_in_config("go/env"),
            mirror_variables=("GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE", "GOINSECURE", "GOFLAGS"),
        ),
    ),
    "maven": Ecosystem(
        ("pom.xml",),
        ("mvn", "mvnw"),
        _registries(
            *_MAVEN_CENTRAL,
            caches=("~/.m2/repository",),
            settings=(
                *("~/.m2/settings.xml", "~/.m2/toolchains.xml"),
                *("/etc/maven/settings.xml", "$MAVEN_HOME/conf/settings.xml"),
            ),
        ),
    ),
    "gradle": Ecosystem(
        ("*.gradle", "*.gradle.kts"),
        ("gradle", "gradlew"),
        _registries(
            *(*_MAVEN_CENTRAL, "plugins.gradle.org", "plugins-artifacts.gradle.org", "dl.google.com"),
            # The wrapper goes from the first to the second through github.com.
            *("services.gradle.org", "release-assets.githubusercontent.com"),
        ),
    ),
    "ruby": Ecosystem(
        ("Gemfile", "gems.rb", "*.gemspec"),
        ("gem", "bundle", "bundler", "rails"),
        _registries(
            "rubygems.org",
            "index.rubygems.org",
            settings=("~/.gemrc", *_in_config("gem/gemrc"), "~/.bundle/config"),
            mirror_variables=("BUNDLE_MIRROR__*",),
        ),
    ),
    "php": Ecosystem(
        ("composer.json",),
        ("composer",),
        # Packagist only lists packages. Their archives come from the last, through api.github.com.
        _registries("repo.packagist.org", "packagist.org", "codeload.github.com"),
    ),
    "dotnet": Ecosystem(
        ("*.sln", "*.slnx", "*.csproj", "*.fsproj", "*.vbproj"),
        ("dotnet",),
        _registries("api.nuget.org", "globalcdn.nuget.org", env=(("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),)),
    ),
    "elixir": Ecosystem(
        ("mix.exs", "rebar.config"),
        ("mix", "rebar3"),
        _registries("repo.hex.pm", "builds.hex.pm", mirror_variables=("HEX_MIRROR", "HEX_BUILDS_URL")),
    ),
    "conda": Ecosystem(
        ("environment.yml", "environment.yaml", "conda-lock.yml", "pixi.toml", "pixi.lock"),
        ("conda", "mamba", "micromamba", "pixi"),
        # An environment's file can list packages for pip too.
        _PYTHON | _registries("conda.anaconda.org", "repo.anaconda.com"),
    ),
}
SHIMS = frozenset(folder for row in ECOSYSTEMS.values() for folder in row.grants.shims)
