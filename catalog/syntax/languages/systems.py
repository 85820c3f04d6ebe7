"""Rust, Go, C and C++."""

from catalog.syntax.languages.table import Form, Language, Rule, has, inside, kinds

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
        Form("method_elem", "method", when={"inside": inside("type_spec type_alias")}),
        Form("type_spec", "struct", body="type.0", when=has("type", "struct_type")),
        Form("type_spec", "interface", body="type.0", when=has("type", "interface_type")),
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


def _declares_function(pointers: str) -> Rule:
    """`char *f(void)` does, but not the pointer `char (*f)(void)`."""
    function = {
        "kind": "function_declarator",
        "not": {"has": {"kind": "parenthesized_declarator", "regex": r"^\(\s*[\w:\s]*[*&]"}},
    }
    return {"has": {**function, "stopBy": {"not": kinds(pointers)}}}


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
