"""Which secrets the proxy carries for a call, and what its sandbox gets in their place."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from broker.agents.caller import Caller
from broker.egress.policy import Credential
from broker.egress.rules import Binding, parse_rules
from sandbox.secrets.placeholders import Secret, placeholder

_URL_WITH_PASSWORD = re.compile(r"[a-z][\w+.-]*://[^/\s:]*:([^/\s]+)@[^@\s?]*")
_SHORTEST_INSIDE = 8  # a shorter value may be part of another variable by chance


def without_bound(caller: Caller) -> Mapping[str, str]:
    """The caller's variables, with a placeholder for each that is bound, also where another one repeats its value."""
    env = caller.env
    bound = dict.fromkeys(binding.name for binding in caller.policy.secrets)
    for secret in filter(None, (_variable(caller, name) for name in bound)):
        names = env if len(secret.value) >= _SHORTEST_INSIDE else (secret.name,)
        env = env | {name: env[name].replace(secret.value, secret.placeholder) for name in names}
    return env


def _variable(caller: Caller, name: str) -> Secret | None:
    if not (value := caller.env.get(name)):
        return None
    login = _URL_WITH_PASSWORD.fullmatch(value)
    value = login[1] if login else value
    return Secret(name, value, placeholder(caller.root, name, value), "", in_url=bool(login))


def credentials_of(caller: Caller, *, is_http_tool: bool) -> tuple[tuple[Credential, ...], tuple[str, ...]]:
    """The caller's bound secrets and the tokens in its hidden `.npmrc` files, with a note on each binding in vain."""
    found = [
        Credential(each.name, each.host, each.placeholder, _sent(each), _allows_http(each.host), downloads_only=True)
        for each in caller.watch.secrets
        if each.host
    ]
    notes = []
    for binding in caller.policy.secrets:
        found += (bound := list(_bound(caller, binding, is_http_tool)))
        if not bound:
            notes.append(
                f"--secret binds {binding.name}, but no hidden file or variable has a secret of that name. "
                "The user can check with `stockade secrets`."
            )
    return tuple(found), tuple(dict.fromkeys(notes))


def _bound(caller: Caller, binding: Binding, is_http_tool: bool) -> Iterator[Credential]:
    name = binding.name
    # The shortest path first, which is `.env` if that has it.
    in_files = sorted((each for each in caller.watch.secrets if each.name == name), key=lambda each: len(each.file))
    values = {each.placeholder: _sent(each) for each in filter(None, (_variable(caller, name), *in_files))}
    if values and is_http_tool:  # its arguments come from the model, which knows the name alone
        values[f"${{{name}}}"] = next(iter(values.values()))
    for shown, value in values.items():
        yield Credential(name, binding.host, shown, value, _allows_http(binding.host))


def _sent(secret: Secret) -> str:
    return unquote(secret.value) if secret.in_url else secret.value


def _allows_http(host: str) -> bool:
    """Whoever names a port other than 443 knows what listens there."""
    return any(rule.port not in (None, 443) for rule in parse_rules((host,)))
