"""Which values are masked for a caller."""

import asyncio
import os
from collections.abc import Collection, Iterator, Mapping

from broker.policy.model import Policy
from broker.pool.watch import SharedWatch
from broker.store.masking import NO_SECRETS, Masker, Secrets, mask_for, masker_for
from sandbox.git.user_config import config_home
from sandbox.plan.environment import is_secret
from sandbox.plan.templates import home_of
from sandbox.secrets.contents import GIT_CONFIG, contents_of, secret_parts
from sandbox.secrets.harmless import is_guessable
from sandbox.secrets.placeholders import Secret

_MOST_EARLIER = 1000


class Findings:
    """What is known of an agent's secrets, for as long as it stays.

    Each is compared with the committed files only once, so that committing one by accident does not unmask it.
    """

    def __init__(self) -> None:
        self.compared: Secrets = frozenset()
        self.public: frozenset[bytes] = frozenset()
        """The values, and parts of them, that committed files hold."""
        self.comparing: asyncio.Task[None] | None = None
        self.masks: set[str] = set()
        """Every mask that it may have been shown."""
        self._in_files: list[tuple[str, str]] = []

    def with_earlier(self, now: Collection[tuple[str, str]]) -> list[tuple[str, str]]:
        """A value that has left its file is still in logs, in running programs, and in the diff that removed it."""
        self._in_files = [*[one for one in self._in_files if one not in now][-_MOST_EARLIER:], *now]
        return self._in_files


class CallerSecrets:
    """The secrets in its variables, in the user's own git config and in its workspace's files."""

    def __init__(self) -> None:
        self.findings = Findings()
        self._own: Secrets = frozenset()
        self._places = ""
        self._watch: SharedWatch | None = None
        self._hidden: tuple[Secret, ...] | None = None
        self._unhidden: tuple[Secret, ...] | None = None
        self._public: frozenset[bytes] | None = None
        self._masker = NO_SECRETS

    def assign(self, env: Mapping[str, str], policy: Policy, watch: SharedWatch, findings: Findings) -> None:
        self._own |= {*_in_variables(env, policy), *_in_git_config(env)}
        self._places = f"{policy.root}\n{home_of(env)}"
        self._watch, self.findings, self._hidden = watch, findings, None

    @property
    def masker(self) -> Masker:
        self.update()
        return self._masker

    def update(self) -> None:
        watch, findings = self._watch, self.findings
        if watch and not (
            self._hidden is watch.secrets and self._unhidden is watch.unhidden and self._public is findings.public
        ):
            self._hidden, self._unhidden, self._public = watch.secrets, watch.unhidden, findings.public
            found = self._own.union(findings.with_earlier({(one.name, one.value) for one in self.in_files}))
            # A database's user is often the user's own name, which is in every path.
            secrets = frozenset(one for one in found if not (one[1] in self._places or is_guessable(one[1])))
            self._masker = masker_for(secrets, findings.public)
            findings.masks.update(mask_for(name) for name, _ in secrets)

    def is_mask(self, text: str) -> bool:
        """Also on an agent's first call: it may have read the mask before a restart."""
        self.update()
        return text in self.findings.masks

    @property
    def in_files(self) -> tuple[Secret, ...]:
        return self._watch.secrets + self._watch.unhidden if self._watch else ()

    @property
    def uncompared(self) -> Secrets:
        return self.masker.secrets - self.findings.compared


def _in_git_config(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    home = home_of(env)
    configs = (env.get("GIT_CONFIG_GLOBAL") or f"{home}/.gitconfig", f"{config_home(env, home)}/git/config")
    return (
        (login.name, login.value)
        for path in configs
        for login in contents_of(os.path.realpath(path), GIT_CONFIG).secrets
    )


def _in_variables(env: Mapping[str, str], policy: Policy) -> Iterator[tuple[str, str]]:
    named = {*policy.pass_env, *(binding.name for binding in policy.secrets)}
    for name, value in env.items():
        # SSH_AUTH_SOCK and GOOGLE_APPLICATION_CREDENTIALS only say where a secret is.
        if (name in named or is_secret(name, value)) and not (value.startswith("/") and os.path.lexists(value)):
            yield from ((name, part) for part in secret_parts(name, value))
