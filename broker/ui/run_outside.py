"""The files that an agent may change freely, and that something will later run or obey outside the sandbox."""

import fnmatch
import re
from itertools import pairwise

from protocol.protected import has_protected_name

# A pattern matches the end of a path, from a slash on.
_KINDS = {
    "CI": """.github/workflows/* .github/actions/* action.y*ml .gitlab-ci.y*ml .gitlab/ci/* .circleci/* .buildkite/*
        .ci/* .forgejo/workflows/* .gitea/workflows/* .woodpecker* .drone.yml .travis.yml jenkinsfile*
        azure-pipelines*.y*ml bitbucket-pipelines.yml cloudbuild.y*ml .readthedocs.y*ml netlify.toml vercel.json""",
    "git hook": """.pre-commit-config.yaml .husky/* .githooks/* *lefthook*.y*ml .lintstagedrc* .gitattributes
        .gitmodules""",
    "manifest": """package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-*.yaml bun.lock* deno.json*
        .npmrc .yarnrc* .yarn/* .pnpmfile.cjs pyproject.toml setup.cfg *requirements*.txt requirements/*.txt pipfile*
        uv.lock uv.toml poetry.lock environment.y*ml cargo.toml cargo.lock .cargo/config* rust-toolchain* go.mod
        go.sum go.work pom.xml .mvn/* gemfile* *.gemspec composer.json composer.lock *.csproj package.swift mix.exs
        *.nix""",
    "build script": """makefile* gnumakefile *.mk justfile taskfile.y*ml rakefile cmakelists.txt *.cmake configure
        configure.ac meson.build build.rs build.zig setup.py noxfile.py tox.ini *.gradle *.gradle.kts
        gradle.properties gradlew gradle/wrapper/* mvnw build.bazel *.bzl binding.gyp gulpfile.* *.config.[jt]s
        *.config.[cm][jt]s .*rc.js .*rc.cjs""",
    "container or deployment": """dockerfile* *.dockerfile containerfile* compose*.y*ml docker-compose*.y*ml
        vagrantfile procfile *.tf *.service""",
    "Python start-up": "conftest.py sitecustomize.py usercustomize.py *.pth",
    "script": "*.sh *.bash *.zsh *.fish *.ps1 *.bat *.cmd",
}
_PATTERNS = {kind: re.compile("|".join(map(fnmatch.translate, names.split()))) for kind, names in _KINDS.items()}
_FOLDERS = {name.partition("/")[0] for names in _KINDS.values() for name in names.split() if "/" in name}


def why_run_outside(path: str, *, is_executable: bool = False) -> str:
    """What kind of such file it is, by its name. Empty for any other."""
    parts = path.casefold().split("/")
    if any(map(has_protected_name, map("/".join, pairwise(["", *parts])))):
        return "editor or agent settings"
    # `*` takes slashes too, so more than the last name is tried only from a folder that a pattern starts with.
    ends = (parts[-1], *("/".join(parts[at:]) for at, name in enumerate(parts[:-1]) if name in _FOLDERS))
    kinds = (kind for kind, pattern in _PATTERNS.items() if any(map(pattern.match, ends)))
    return next(kinds, "script" if is_executable else "")
