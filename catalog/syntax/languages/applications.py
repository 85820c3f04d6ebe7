"""Java, C#, Kotlin and Swift."""

from catalog.syntax.languages.table import Form, Language, reads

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


CSHARP = Language(
    "C#",
    "csharp",
    ".cs",
    (
        Form("class_declaration record_declaration", "class"),
        Form("struct_declaration", "struct"),
        Form("interface_declaration", "interface"),
        Form("enum_declaration", "enum"),
        Form("namespace_declaration", "namespace"),
        Form("delegate_declaration", "type"),
        Form("method_declaration constructor_declaration destructor_declaration", "method"),
        Form("local_function_statement", "function"),
        Form("operator_declaration", "method", "operator"),
        Form("conversion_operator_declaration", "method", "type"),
        Form("indexer_declaration", "method", ":this", "accessors|value"),
        Form("property_declaration event_declaration", "field", body="accessors|value"),
        Form("field_declaration event_field_declaration", "field", ":variable_declaration.:variable_declarator"),
        Form("enum_member_declaration", "field"),
    ),
    hints=(
        r"\b(class|struct|interface|enum|record|namespace)\s+(\w+\.)*NAME\b|[\w>\]?)]\s+(\w+\.)*NAME\s*(<.*>)?\s*\(",
        r"[\w>\]?),]\s+NAME\s*([=;,{]|$)|^\s*NAME\s*([,=]|$)|\benum\b.*\bNAME\b",
    ),
    strings="verbatim_string_literal raw_string_literal",
    decorators="attribute_list",
    closures="lambda_expression anonymous_method_expression",
    is_only_outlined=True,
)

_KOTLIN_BODY = ":class_body|:enum_class_body"

KOTLIN = Language(
    "Kotlin",
    "kotlin",
    ".kt .kts",
    (
        Form("class_declaration", "interface", ":type_identifier", _KOTLIN_BODY, {"has": {"regex": "^interface$"}}),
        Form("class_declaration", "enum", ":type_identifier", _KOTLIN_BODY, {"has": {"kind": "enum_class_body"}}),
        Form("class_declaration object_declaration", "class", ":type_identifier", _KOTLIN_BODY),
        Form("type_alias", "type", ":type_identifier"),
        Form("function_declaration", "function", ":simple_identifier", ":function_body"),
        Form("secondary_constructor", "method", ":constructor", ":{"),
        Form("property_declaration", "variable", ":variable_declaration.0"),
        Form("class_parameter", "field", ":simple_identifier", when={"has": {"kind": "binding_pattern_kind"}}),
        Form("enum_entry", "field", ":simple_identifier"),
    ),
    hints=(
        r"\b(class|interface|object|typealias)\s+NAME\b|\bfun\b.*\bNAME`?\s*\(",
        r"\bva[lr]\b.*\bNAME\b|^\s*NAME\s*([,;({]|$)|\benum\b.*\bNAME\b",
    ),
    strings="string_literal",
    comments="line_comment multiline_comment",
    decorators="annotation",
    closures="lambda_literal anonymous_function anonymous_initializer",
    identifiers="simple_identifier type_identifier interpolated_identifier",
    is_only_outlined=True,
)

SWIFT = Language(
    "Swift",
    "swift",
    ".swift",
    (
        Form("class_declaration", "struct", when=reads("declaration_kind", "struct")),
        Form("class_declaration", "enum", when=reads("declaration_kind", "enum")),
        Form("class_declaration", "impl", when=reads("declaration_kind", "extension")),
        Form("class_declaration", "class"),
        Form("protocol_declaration", "interface"),
        Form("typealias_declaration associatedtype_declaration", "type", ":type_identifier"),
        Form("function_declaration protocol_function_declaration", "function"),
        Form("init_declaration deinit_declaration", "method", ":init|:deinit"),
        Form("subscript_declaration", "method", ":subscript", ":computed_property"),
        Form(
            "property_declaration protocol_property_declaration",
            "variable",
            "name.:simple_identifier",
            ":computed_property",
        ),
        Form("enum_entry", "field", ":simple_identifier"),
    ),
    hints=(
        r"\b(class|struct|enum|actor|protocol|extension|typealias|associatedtype|func)\s+(\w+\.)*`?NAME\b",
        r"\b(let|var|case)\b.*\bNAME\b|^[\w@\s]*\bNAME[?!]?\s*[({<]",
    ),
    strings="multi_line_string_literal raw_string_literal",
    comments="comment multiline_comment",
    decorators="attribute",
    closures="lambda_literal computed_property",
    identifiers="simple_identifier type_identifier",
    is_only_outlined=True,
)
