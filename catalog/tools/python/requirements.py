"""How Python packages are named."""

from catalog.rules import Grammar
from catalog.tools.ecosystem import PackageOrPath

_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"\[[\w,. -]+\]"
_NAMED = rf"{_NAME} ?(?:{_EXTRAS})?(?: ?,? ?[<>=!~]=?=? ?[\w.*+!-]+)*(?: ?;[\w .<>=!~'\"()-]+)?"

Distribution = Grammar("a package's name", _NAME)
Requirement = PackageOrPath(
    "a requirement, such as `name` or `name[extra]>=2`, or a path that starts with `.`", _NAMED, suffix=_EXTRAS
)
PythonVersion = Grammar("a Python version, such as `3.12`", r"(?:[a-z]+[@-]?)?\d[\w.]*")
