"""From values to HTML in which all of them are text."""

import hashlib
import json
import os
import re
import time
import unicodedata
import zlib
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from broker.ui.run_outside import why_run_outside

_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_HUES = 8


def visible(text: str) -> str:
    """With control characters, direction marks and whatever else takes no room written as escapes."""
    return _NOT_PLAIN.sub(_marked, text)


def _marked(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1] if unicodedata.category(match[0]) in _UNSEEN else match[0]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:20]


def url(page: str, **query: object) -> str:
    """Relative, so that it keeps the key."""
    given = {name: value for name, value in query.items() if value not in (None, "", False)}
    return f"{page}?{urlencode(given, quote_via=quote, safe='/', errors='replace')}".removesuffix("?")


def _prose(text: str) -> Markup:
    """A message of Stockade's, which puts names in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(visible(text)))))


def _span(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes}:{rest:02}"


def _roughly(seconds: float) -> str:
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds / length:.0f} {unit}" for unit, length in units if seconds >= length), "under a minute")


def _ago(moment: float) -> str:
    return f"{_roughly(seconds)} ago" if (seconds := time.time() - moment) >= 60 else "just now"


def _took(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{milliseconds / 1000:,.1f} s"


def _clock(moment: float, form: str = "") -> str:
    then = time.localtime(moment)
    return time.strftime(form or ("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%d %b %H:%M"), then)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def short_path(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return f"~{path[len(home) :]}" if home and path.startswith(f"{home}/") else path


def _hue(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % _HUES


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("broker.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["url"] = url
_FILTERS = (_prose, _span, _roughly, _ago, _took, _clock, _as_text, short_path, _hue, digest, why_run_outside)
_templates.filters |= {"counted": count, **{function.__name__.lstrip("_"): function for function in _FILTERS}}


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)
