"""The languages that are read by syntax, each as a table of its grammar's node kinds."""

import os

from catalog.syntax.languages.applications import CSHARP, JAVA, KOTLIN, SWIFT
from catalog.syntax.languages.scripting import JAVASCRIPT, PHP, PYTHON, RUBY, TSX, TYPESCRIPT
from catalog.syntax.languages.systems import CPP, GO, RUST, C
from catalog.syntax.languages.table import Language as Language
from protocol.errors import Invalid
from protocol.text import quoted

LANGUAGES = (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, RUST, GO, JAVA, C, CPP, RUBY, PHP, CSHARP, KOTLIN, SWIFT)
BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes.split()}


def titles(*, to_change: bool = False) -> str:
    return ", ".join(one.title for one in LANGUAGES if one is not TSX and not (to_change and one.is_only_outlined))


def language_of(path: str, *, to_change: bool = False) -> Language | None:
    language = BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    return None if to_change and language and language.is_only_outlined else language


def require_language(path: str, *, to_change: bool = False) -> Language:
    if language := language_of(path, to_change=to_change):
        return language
    instead = "Sed or Grep" if to_change else "Grep"
    raise Invalid(
        f"{quoted(path)} is not named as a file in one of {titles(to_change=to_change)}. Use {instead} for it."
    )
