"""Which settings of a hidden file are plainly harmless. Whatever is in doubt is a secret."""

import re

from sandbox.plan.environment import is_secret

_LOOPBACK = r"(?:(?:[a-z0-9-]*\.)?localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1?\]|::1?)"
_PLAIN = re.compile(
    r"-?\d{1,9}(?:\.\d{1,6})?(?:ms|[smhdkg]|[kmg]i?b)?|v?\d{1,4}(?:\.\d{1,4}){0,2}|[*/.]"
    r"|true|false|yes|no|on|off|null|none|auto|default|enabled|disabled|utf-?8"
    r"|dev|development|local|test|testing|staging|preview|prod|production|sandbox|ci"
    r"|trace|debug|info|notice|warn|warning|error|critical|fatal|silent|verbose"
    r"|sqlite3?|postgres(?:ql)?|pgsql|mysql|mariadb|redis|smtp|https?|tls|json|text|console|file|log|sync|database"
    r"|[a-z]{2}(?:[-_][a-z]{2})?(?:\.utf-?8)?|utc|(?:africa|america|asia|atlantic|australia|europe|pacific|etc)/[a-z_/]+"
    r"|[a-z]{2}-[a-z]{4,9}-\d|[hrep]s(?:256|384|512)"
    rf"|(?:[a-z][a-z0-9+]*://)?{_LOOPBACK}(?::\d{{1,5}})?(?:/[a-z0-9_.-]{{0,19}})*"
    r"|(?:sqlite3?(?:\+[a-z]+)?:/*|file:/*)[\w./:-]*|[a-z]+://",
    re.IGNORECASE,
)
_USUAL_LOGIN = re.compile(
    r"password|changeme|changeit|change[-_]me|postgres(?:ql)?|mariadb|mongodb|minioadmin|rabbitmq|keycloak|username"
    rf"|development|production|localhost|(?:[a-z]+://)?{_LOOPBACK}(?::\d+)?/?",
    re.IGNORECASE,
)
# The last word says what a setting is: ACCESS_TOKEN_EXPIRE_MINUTES is a time, and AUTH_URL an address.
_ABOUT_A_CREDENTIAL = re.compile(
    r"^(?!.*WEBHOOK).*_(?:TTL|SECONDS|MINUTES|HOURS|DAYS|MS|EXPIRES(?:_IN)?|EXPIRY|EXPIRATION|LIFETIME|TIMEOUT|AGE|LENGTH"
    r"|ROUNDS|ALGORITHM|URL|HOST|PORT|DOMAIN)$",
    re.IGNORECASE,
)
_BY_NAME = (
    # Bundlers put these into the pages that every visitor gets.
    (re.compile(r"(?:VITE|NEXT_PUBLIC|NUXT_PUBLIC|EXPO_PUBLIC|REACT_APP|VUE_APP|GATSBY|PUBLIC)_.*"), re.compile(r".*")),
    # A program cannot start if it does not find its code and folders.
    (re.compile(r"(?:.*_)?(?:MODULE|BACKEND|ENGINE|CLASS|APP|DRIVER|CONFIGURATION)"), re.compile(r"[A-Za-z_][\w.:]*")),
    (re.compile(r"(?:.*_)?(?:DIR|PATH|ROOT|FILE|FOLDER|URL|PREFIX)"), re.compile(r"[\w.-]{0,24}(?:/[\w.-]{0,24})+")),
    # With a placeholder here, Compose would start other services.
    (re.compile(r"COMPOSE_(?:FILE|PROFILES|PATH_SEPARATOR)"), re.compile(r"[\w ./:;,*-]+")),
    # A program must reach the host of a bound key. No label or folder here has room for a token.
    (
        re.compile(r"(?!.*HOOK)(?:.*_)?(?:URL|ENDPOINT|API_BASE)"),
        re.compile(
            r"https?://(?:[a-z-]{1,15}\d{0,2}\.)+[a-z]{2,12}(?::\d+)?(?:/(?:api|rest|graphql|v\d[a-z\d]{0,6}))*/?"
        ),
    ),
    (re.compile(r"(?:.*_)?(?:NAME|TITLE|DB|DATABASE|ENV|ENVIRONMENT|MODE|MODEL)"), re.compile(r"[\w ./:-]{1,30}")),
)


def is_harmless(name: str, value: str) -> bool:
    if not value:
        return True
    if is_secret(_ABOUT_A_CREDENTIAL.sub("", name) if _PLAIN.fullmatch(value) else name, value):
        return value.lower() in ("true", "false", "null", "none")
    if any(names.fullmatch(name.upper()) and values.fullmatch(value) for names, values in _BY_NAME):
        return True
    return len(value) < 1000 and all(_PLAIN.fullmatch(item) for item in re.findall(r"[^\s,]+", value))


def is_guessable(value: str) -> bool:
    """Masking such a value would hide nothing, and would garble each line of code that has the word."""
    return bool(_USUAL_LOGIN.fullmatch(value))
