"""Macros that only annotate a C or C++ declaration, as in `class API Shape` and `int f(void) __THROW;`.

No preprocessor runs, and the grammars misread the declaration around such a macro. So it is blanked first.
"""

import re

_CAPITALS = r"_*[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+_*\b"
_ARGUMENTS = r"(?:[ \t]*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*+\))?"
_MACRO = rf"(?:{_CAPITALS}|_+[A-Z]{{2,}}\b){_ARGUMENTS}"
_ANY_MACRO = rf"(?:_*[A-Z][A-Z0-9_]{{2,}}\b){_ARGUMENTS}"
_PLACES = (
    # Not in these: comments, strings, directives and casts.
    r"//.*|/\*(?s:.*?)(?:\*/|\Z)|\"(?:\\.|[^\"\\\n])*+\"|'(?:\\.|[^'\\\n])'|^[ \t]*\#(?:\\\r?\n|.)*+",
    r"(?:[=(,?]|\breturn)\s*\(\w[\w \t*]*\)",
    rf"\b(?:class|struct)\s+({_ANY_MACRO})(?=\s+\w+\s*(?:final\b|[:{{]))",
    rf"\bnamespace\s+\w+\s+({_MACRO})",
    r"^[ \t]*([A-Z0-9_]*_(?:INLINE|CONSTEXPR|NODISCARD))(?=[ \t]+[\w~])",
    # After a variable's name, only by their own: `const Size MAX_OF(a);` has the same shape, and is a function.
    rf"(?<=[\w\]])\s+([A-Z_]*(?:GUARDED_BY|ACQUIRED_BEFORE|ACQUIRED_AFTER)\b{_ARGUMENTS})",
    # Before a type and a name. Before a name alone, it is the type.
    rf"(?:^[ \t]*|\b(?:static|extern|inline|explicit|virtual)[ \t]+)((?:{_ANY_MACRO}[ \t]+)+?)"
    r"(?=(?![A-Z0-9_]+\b)(?:~|[\w:]+(?:<|[\s*&]+[\w~])))",
    rf"^[ \t]*({_MACRO})(?=[ \t\r]*\n\s*(?:[a-z]\w*\b(?![ \t]*\()|_*[A-Z]\w+[ \t\r]*\n))",
    r"^[ \t]*(\w*(?:BEGIN|END)_(?:DECLS|NAMESPACE)\w*|Q_OBJECT)[ \t\r]*$",
    rf"\)(?:\s*const\b)?((?:\s+(?:{_MACRO}|__\w+{_ARGUMENTS}))++)(?=\s*[;{{])",
)


def without_annotations(text: str, spared: str) -> str:
    """Every offset stays as it was. A macro in which `spared` occurs is kept."""

    def blanked(found: re.Match[str]) -> str:
        group = found.lastindex
        if group is None or (spared and spared in found[group]):
            return found[0]
        return (
            found[0][: found.start(group) - found.start()]
            + re.sub(r"\S", " ", found[group])
            + text[found.end(group) : found.end()]
        )

    return re.sub("|".join(_PLACES), blanked, text, flags=re.M)
