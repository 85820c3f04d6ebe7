"""Python, JavaScript, TypeScript, Ruby and PHP."""

from catalog.syntax.languages.table import Form, Language, has, inside, kinds, reads

PYTHON = Language(
    "Python",
    "python",
    ".py .pyi .pyw",
    (
        Form("class_definition", "class"),
        Form("function_definition", "function"),
        Form("type_alias_statement", "type", "left", ""),
        Form("assignment", "variable", "left", "", has("left", "identifier pattern_list tuple_pattern")),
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
_JS_HOLDS_FUNCTION = has("value", _JS_FUNCTIONS)
_JS_TEST_CALL = r"^(describe|suite|context|it|test)(\.\w+)*($|\.(each|for|skipIf|runIf)\b)"
_JS_IS_TEST = {
    "all": [
        {"has": {"field": "function", "regex": _JS_TEST_CALL}},
        {"has": {"field": "arguments", "has": kinds(_JS_FUNCTIONS)}},
        {"has": {"field": "arguments", "has": {"nthChild": 1, **kinds("string template_string")}}},
    ]
}


def _script_forms(field: str, field_name: str) -> tuple[Form, ...]:
    """What JavaScript and TypeScript share. Their grammars differ in what they call a class's field."""
    is_named = {
        "has": {"field": "name", "regex": "."},
        "not": inside(f"variable_declarator pair assignment_expression {field}"),
    }
    is_simple = has("left", "identifier member_expression")
    return (
        Form("class_declaration", "class"),
        Form("function_declaration generator_function_declaration", "function"),
        Form("method_definition", "method"),
        Form("class", "class", when=is_named),
        Form("function_expression generator_function", "function", when=is_named),
        Form("class", "class", "", when=inside("export_statement")),
        Form(_JS_FUNCTIONS, "function", "", when=inside("export_statement")),
        Form("variable_declarator", "function", "name", "value.body", _JS_HOLDS_FUNCTION),
        Form("variable_declarator", "class", "name", "value.body", has("value", "class")),
        Form("variable_declarator", "variable", "name", "", has("name", "identifier")),
        Form(field, "method", field_name, "value.body", _JS_HOLDS_FUNCTION),
        Form(field, "class", field_name, "value.body", has("value", "class")),
        Form(field, "field", field_name, ""),
        Form("pair", "method", "key", "value.body", _JS_HOLDS_FUNCTION),
        Form("pair", "class", "key", "value.body", has("value", "class")),
        Form(
            "assignment_expression",
            "function",
            "left",
            "right.body",
            {"all": [is_simple, has("right", _JS_FUNCTIONS)]},
        ),
        Form("assignment_expression", "class", "left", "right.body", {"all": [is_simple, has("right", "class")]}),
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
        Form("property_signature", "field", when=inside("interface_body")),
        Form("interface_declaration", "interface"),
        Form("enum_declaration", "enum"),
        Form("enum_assignment", "field"),
        Form("property_identifier", "field", ".", when=inside("enum_body")),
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


_RUBY_IS_TEST = {"all": [reads("method", "^(describe|context|it|specify|test|feature|scenario)$"), reads("block", ".")]}

RUBY = Language(
    "Ruby",
    "ruby",
    ".rb .rake .gemspec .ru",
    (
        Form("class", "class"),
        Form("module", "namespace"),
        Form("method singleton_method alias", "function"),
        Form("assignment", "variable", "left", "", has("left", "constant")),
        Form("call", "test", "arguments.0", "block", _RUBY_IS_TEST),
        Form("call", "field", "arguments.:simple_symbol", "", reads("method", "^attr_(reader|writer|accessor)$")),
    ),
    hints=(
        r"\b(def\s+(\w+\.)?|(class|module)\s+(\w*::)*|alias\s+:?)NAME\b",
        r"^\s*NAME\s*=[^=~]|attr_.*:NAME\b",
    ),
    strings="string heredoc_body",
    identifiers="identifier constant simple_symbol instance_variable",
    is_only_outlined=True,
)

PHP = Language(
    "PHP",
    "php",
    ".php",
    (
        Form("class_declaration", "class"),
        Form("interface_declaration", "interface"),
        Form("trait_declaration", "trait"),
        Form("enum_declaration", "enum"),
        Form("namespace_definition", "namespace", when=reads("body", ".")),
        Form("function_definition method_declaration", "function"),
        Form("const_element", "variable", "0", ""),
        Form("property_element", "field", "name.0", ""),
        Form("enum_case", "field"),
    ),
    hints=(
        r"\b(function\s+&?|(class|interface|trait|enum)\s+)NAME\b",
        r"\b(const|case)\b.*\bNAME\b|\b(public|protected|private|var|static)\b.*\$NAME\b",
    ),
    strings="string encapsed_string heredoc nowdoc",
    decorators="attribute_list",
    wrappers="const_declaration property_declaration",
    closures="anonymous_function arrow_function",
    identifiers="name",
    is_in_a_page=True,
    is_only_outlined=True,
)
