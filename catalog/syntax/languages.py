"""The languages that are read by syntax, each as a table of its grammar's node kinds."""

import os
from typing import Any, NamedTuple

from protocol.errors import Invalid
from protocol.text import quoted

Rule = dict[str, Any]
"""An ast-grep rule."""


class Form(NamedTuple):
    """One way to define something. Of the forms for a kind of node, the first that fits counts."""

    nodes: str
    """Kinds of node, with spaces between."""
    kind: str
    """What a reader calls it. A `function` in a type becomes a `method`, and a `variable` a `field`."""
    name: str = "name"
    """Fields or child numbers, with dots between, that lead to the name or names. Empty if it has none."""
    body: str = "body"
    """The same for the part before which the signature ends."""
    when: Rule | None = None
    owner: str = ""
    """The same for a type that it belongs to without being inside it."""


class Language(NamedTuple):
    title: str
    grammar: str
    suffixes: str
    forms: tuple[Form, ...]
    hints: tuple[str, ...]
    """RE2 expressions for a line that may define NAME, the surest first. They choose the files to parse."""
    strings: str
    """Literals that can span lines, and so are never indented anew."""
    contexts: tuple[str, ...] = ("…",)
    """Code around `…` in which a pattern is read. The first that parses counts."""
    comments: str = "comment"
    decorators: str = ""
    wrappers: str = ""
    """Nodes such as `export …`, which are part of the one definition that they hold."""
    closures: str = ""
    """Functions without a name. Their variables are local."""
    identifiers: str = "identifier"
    has_macros: bool = False
    macro_text: str = ""
    """Nodes with code that the grammar leaves unparsed, so that no pattern matches in them."""
    too_new: str = ""
    """A regular expression for valid words that the grammar does not know, and that the code parses without."""
    statement_lists: str = ""
    """The nodes that hold statements or members."""
    has_indented_blocks: bool = False
    """Then a line break outside brackets ends a statement, and no block may be empty."""
    needs_last_comma: bool = False
    """Where a list's closing bracket is on a later line than its last item."""


def _kinds(nodes: str) -> Rule:
    return {"any": [{"kind": kind} for kind in nodes.split()]}


def _has(field: str, nodes: str) -> Rule:
    return {"has": {"field": field, **_kinds(nodes)}}


def _in(nodes: str) -> Rule:
    return {"inside": _kinds(nodes)}


PYTHON = Language(
    "Python",
    "python",
    ".py .pyi .pyw",
    (
        Form("class_definition", "class"),
        Form("function_definition", "function"),
        Form("type_alias_statement", "type", "left", ""),
        Form("assignment", "variable", "left", "", _has("left", "identifier pattern_list tuple_pattern")),
    ),
    hints=(
        r"\b(def|class)\s+NAME\b",
        r"^\s*(type\s+NAME\b|\(?([\w.]+\s*[,=]\s*)*NAME\s*(:|(,[\w\s,]*\)?\s|\)?\s*)=([^=].*)?[^,=]$))",
    ),
    strings="string",
    decorators="decorator",
    wrappers="decorated_definition",
    statement_lists="module block",
    has_indented_blocks=True,
)

_JS_FUNCTIONS = "arrow_function function_expression generator_function"
_JS_HOLDS_FUNCTION = _has("value", _JS_FUNCTIONS)
_JS_TEST_CALL = r"^(describe|suite|context|it|test)(\.\w+)*($|\.(each|for|skipIf|runIf)\b)"
_JS_IS_TEST = {
    "all": [
        {"has": {"field": "function", "regex": _JS_TEST_CALL}},
        {"has": {"field": "arguments", "has": _kinds(_JS_FUNCTIONS)}},
        {"has": {"field": "arguments", "has": {"nthChild": 1, **_kinds("string template_string")}}},
    ]
}


def _script_forms(field: str, field_name: str) -> tuple[Form, ...]:
    """What JavaScript and TypeScript share. Their grammars differ in what they call a class's field."""
    is_named = {
        "has": {"field": "name", "regex": "."},
        "not": _in(f"variable_declarator pair assignment_expression {field}"),
    }
    is_simple = _has("left", "identifier member_expression")
    return (
        Form("class_declaration", "class"),
        Form("function_declaration generator_function_declaration", "function"),
        Form("method_definition", "method"),
        Form("class", "class", when=is_named),
        Form("function_expression generator_function", "function", when=is_named),
        Form("class", "class", "", when=_in("export_statement")),
        Form(_JS_FUNCTIONS, "function", "", when=_in("export_statement")),
        Form("variable_declarator", "function", "name", "value.body", _JS_HOLDS_FUNCTION),
        Form("variable_declarator", "class", "name", "value.body", _has("value", "class")),
        Form("variable_declarator", "variable", "name", "", _has("name", "identifier")),
        Form(field, "method", field_name, "value.body", _JS_HOLDS_FUNCTION),
        Form(field, "class", field_name, "value.body", _has("value", "class")),
        Form(field, "field", field_name, ""),
        Form("pair", "method", "key", "value.body", _JS_HOLDS_FUNCTION),
        Form("pair", "class", "key", "value.body", _has("value", "class")),
        Form(
            "assignment_expression",
            "function",
            "left",
            "right.body",
            {"all": [is_simple, _has("right", _JS_FUNCTIONS)]},
        ),
        Form("assignment_expression", "class", "left", "right.body", {"all": [is_simple, _has("right", "class")]}),
        Form("call_expression", "test", "arguments.0", "arguments.1", _JS_IS_TEST),
    )


JAVASCRIPT = Language(
    "JavaScript",
    "javascript",
    ".js .jsx .mjs .cjs",
    _script_forms("field_definition", "property"),
    hints=(
        r"\b(class|function|interface|enum|type|namespace|module)[\s*]+([\w$]+\.)*NAME\b",
        r"^\s*([a-z]+\s+)*[*'\"]?NAME['\"]?\??\s*(<.*)?\((.*(\{|\{.*\},?|\):.*))?\s*$"
        r"|^(export )?(declare )?(const|let|var) NAME\b|NAME['\"]?\s*[:=]\s*(async\b|function\b|class\b|.*=>)",
        r"(^|[^.\w$])NAME['\"]?[?!]?\s*([:=]($|[^=>])|\(.*\)\s*\{)|^\s*([a-z]+\s+)*NAME\s*([(<]|[,;]?\s*$)",
    ),
    strings="string template_string",
    contexts=("…", "class _ {\n…\n}", "_ = {\n…\n}"),
    decorators="decorator",
    statement_lists="program statement_block class_body switch_case switch_default",
    wrappers="export_statement lexical_declaration variable_declaration",
    closures=f"{_JS_FUNCTIONS} class_static_block for_statement",
    identifiers="identifier property_identifier private_property_identifier shorthand_property_identifier "
    "shorthand_property_identifier_pattern",
)

TYPESCRIPT = JAVASCRIPT._replace(
    title="TypeScript",
    grammar="typescript",
    suffixes=".ts .mts .cts",
    forms=(
        *_script_forms("public_field_definition", "name"),
        Form("abstract_class_declaration", "class"),
        Form("function_signature", "function"),
        Form("method_signature abstract_method_signature", "method"),
        Form("property_signature", "field", when=_in("interface_body")),
        Form("interface_declaration", "interface"),
        Form("enum_declaration", "enum"),
        Form("enum_assignment", "field"),
        Form("property_identifier", "field", ".", when=_in("enum_body")),
        Form("type_alias_declaration", "type"),
        Form("internal_module module", "namespace"),
    ),
    statement_lists=f"{JAVASCRIPT.statement_lists} interface_body",
    wrappers=f"{JAVASCRIPT.wrappers} ambient_declaration",
    too_new=r"(?<=export )type(?= \*)|"
    r"(?:(?<=<)|(?<=, )|(?m:^)[ \t]+)(?:in out|in|out)(?= [A-Z]\w*\s*(?:extends\b|[,=>/]))",
    identifiers=f"{JAVASCRIPT.identifiers} type_identifier",
)

TSX = TYPESCRIPT._replace(title="TSX", grammar="tsx", suffixes=".tsx")

RUST = Language(
    "Rust",
    "rust",
    ".rs",
    (
        Form("function_item function_signature_item", "function"),
        Form("struct_item", "struct"),
        Form("union_item", "union"),
        Form("enum_item", "enum"),
        Form("trait_item", "trait"),
        Form("impl_item", "impl", "type"),
        Form("mod_item", "namespace"),
        Form("type_item associated_type", "type"),
        Form("macro_definition", "macro", body="1"),
        Form("const_item static_item", "variable"),
        Form("field_declaration enum_variant", "field"),
    ),
    hints=(
        r"\b(fn|struct|enum|union|trait|mod|type|const|static( mut)?|macro_rules!)\s+NAME\b"
        r"|^\s*(unsafe )?impl\b.*\bNAME\b",
        r"^\s*(pub\S* |for )?NAME\s*(:($|[^:])|[,({=<]|$)|(\b(struct|enum)\b|^\s*[A-Z]\w* \{).*\bNAME\b",
    ),
    strings="string_literal raw_string_literal",
    contexts=("fn _f() {\n…\n}", "fn _f() {\n…;\n}", "…"),
    comments="line_comment block_comment",
    decorators="attribute_item",
    too_new=r"\bsafe(?= (?:fn|static) )",
    identifiers="identifier type_identifier field_identifier shorthand_field_identifier",
    macro_text="token_tree",
    statement_lists="source_file block declaration_list",
)

GO = Language(
    "Go",
    "go",
    ".go",
    (
        Form("function_declaration", "function"),
        Form("method_declaration", "method", owner="receiver.0.type"),
        Form("method_elem", "method", when={"inside": _in("type_spec type_alias")}),
        Form("type_spec", "struct", body="type.0", when=_has("type", "struct_type")),
        Form("type_spec", "interface", body="type.0", when=_has("type", "interface_type")),
        Form("type_spec type_alias", "type"),
        Form("const_spec var_spec field_declaration", "variable"),
    ),
    hints=(
        r"^\s*(func( \(.*\))?|type|var|const)\s+(\w+,\s*)*NAME\b",
        r"^\s+(\w+,\s*)*NAME(\s+[^\s:]|[,\[]|\s*$|\(.*\))|\b(struct|interface)\s*\{.*\bNAME\b",
    ),
    strings="raw_string_literal",
    contexts=("func _() {\n…\n}", "…\n"),
    wrappers="type_declaration const_declaration var_declaration",
    closures="func_literal",
    identifiers="identifier type_identifier field_identifier package_identifier",
    statement_lists="source_file statement_list",
    needs_last_comma=True,
)

JAVA = Language(
    "Java",
    "java",
    ".java",
    (
        Form("class_declaration record_declaration", "class"),
        Form("interface_declaration annotation_type_declaration", "interface"),
        Form("enum_declaration", "enum"),
        Form("method_declaration constructor_declaration compact_constructor_declaration", "method"),
        Form("annotation_type_element_declaration", "method"),
        Form("field_declaration constant_declaration", "field", "declarator"),
        Form("enum_constant", "field"),
    ),
    hints=(
        r"\b(class|interface|enum|record)\s+NAME\b|[\w>\]]\s+NAME\s*\(|^\s*NAME\s*\(.*[{,]\s*$",
        r"[\w>\],]\s+NAME\s*([=;,\[]|$)|^\s*NAME\s*([,;({]|$)|\benum\b.*\bNAME\b",
    ),
    strings="string_literal",
    contexts=(
        "class _C { void _f() {\n…\n} }",
        "class _C { Object _o =\n…; }",
        "class _C { void _f() {\n…;\n} }",
        "class _C {\n…\n}",
        "…",
    ),
    comments="line_comment block_comment",
    decorators="annotation marker_annotation",
    identifiers="identifier type_identifier",
    statement_lists="program block class_body interface_body constructor_body enum_body_declarations "
    "switch_block_statement_group",
)


def _declares_function(pointers: str) -> Rule:
    """`char *f(void)` does, but not the pointer `char (*f)(void)`."""
    function = {
        "kind": "function_declarator",
        "not": {"has": {"kind": "parenthesized_declarator", "regex": r"^\(\s*[\w:\s]*[*&]"}},
    }
    return {"has": {**function, "stopBy": {"not": _kinds(pointers)}}}


def _c_forms(pointers: str) -> tuple[Form, ...]:
    has_body = {"has": {"field": "body", "regex": "."}}
    return (
        Form("function_definition", "function", "declarator"),
        Form("declaration field_declaration", "prototype", "declarator", when=_declares_function(pointers)),
        Form("declaration field_declaration", "variable", "declarator"),
        Form("type_definition", "type", "declarator", "type.body"),
        Form("struct_specifier", "struct", when=has_body),
        Form("union_specifier", "union", when=has_body),
        Form("enum_specifier", "enum", when=has_body),
        Form("enumerator", "field"),
        Form("preproc_function_def", "macro", body="value"),
        Form("preproc_def", "variable"),
    )


C = Language(
    "C",
    "c",
    ".c",
    _c_forms("pointer_declarator attributed_declarator"),
    hints=(
        r"^(\w[^=(]*[\s*&:~])?NAME\s*\(|\b(struct|union|enum|class|namespace)\s+([\w:]+[\s:])?NAME\b\s*([{:<]|final|_*[A-Z]|$)"
        r"|#\s*define\s+NAME\b|\b(typedef|using|concept)\b.*\bNAME\b|\}\s*\**NAME\b",
        r"[\w>*&,)][\s*&~]+NAME\s*[(=;,:\[{]|^\s*~?NAME\s*([,;=(]|/[*/]|$)|\*\s*NAME\)|\benum\b.*\bNAME\b",
    ),
    strings="string_literal",
    contexts=("void _f() { _v =\n…; }", "void _f() {\n…\n}", "void _f() {\n…;\n}", "…\n"),
    identifiers="identifier type_identifier field_identifier",
    has_macros=True,
    macro_text="preproc_arg",
    statement_lists="translation_unit compound_statement case_statement field_declaration_list declaration_list "
    "preproc_if preproc_ifdef preproc_elif preproc_else",
)

_GOOGLE_TEST = r"(TYPED_)?TEST(_[FP])?\s*\(\s*\w+\s*,\s*"
_IS_GOOGLE_TEST = {"has": {"field": "declarator", "regex": rf"^{_GOOGLE_TEST}\w+\s*\)$"}}

# A header may be either language, and this grammar reads both.
CPP = Language(
    "C++",
    "cpp",
    ".h .cc .cpp .cxx .c++ .hh .hpp .hxx .h++ .ipp .tcc .inl .cu .cuh",
    (
        Form(
            "function_definition",
            "test",
            "declarator.parameters.1",
            when=_IS_GOOGLE_TEST,
            owner="declarator.parameters.0",
        ),
        *_c_forms("pointer_declarator attributed_declarator reference_declarator"),
        Form("class_specifier", "class", when={"has": {"field": "body", "regex": "."}}),
        Form("namespace_definition", "namespace"),
        Form("alias_declaration concept_definition", "type"),
    ),
    hints=(C.hints[0], rf"{C.hints[1]}|^\s*{_GOOGLE_TEST}NAME\b"),
    strings="string_literal raw_string_literal",
    contexts=(*C.contexts, "class _C {\n…\n};"),
    wrappers="template_declaration linkage_specification",
    closures="lambda_expression",
    identifiers=f"{C.identifiers} namespace_identifier",
    has_macros=True,
    macro_text=C.macro_text,
    statement_lists=C.statement_lists,
)

LANGUAGES = (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, RUST, GO, JAVA, C, CPP)
BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes.split()}
TITLES = ", ".join(language.title for language in LANGUAGES if language is not TSX)


def language_of(path: str) -> Language | None:
    return BY_SUFFIX.get(os.path.splitext(path)[1].lower())


def require_language(path: str) -> Language:
    if language := language_of(path):
        return language
    raise Invalid(f"{quoted(path)} is not named as a file in one of {TITLES}. Use Grep for it.")
