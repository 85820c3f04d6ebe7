import pytest

from catalog.syntax.definitions import find_definitions, outline
from catalog.syntax.errors import problems_of
from catalog.syntax.parser import Parser
from protocol.errors import Invalid
from tests.syntax.samples import SAMPLES

PYTHON = SAMPLES["shapes.py"][0]


def syntax_errors(path, text):
    with Parser() as parser:
        return parser.run(problems_of, path, text)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("path", SAMPLES)
def test_each_language_gives_its_definitions_and_no_error(path, ending):
    text, expected = SAMPLES[path]
    text = text.replace("\n", ending)
    with Parser() as parser:
        found = parser.run(outline, path, text).definitions
    assert [f"{one.kind} {one.name} {one.first}-{one.last}" for one in found] == expected.split(", ")
    assert syntax_errors(path, text) == []


def test_a_signature_is_one_line_without_comments_or_decorators():
    [area] = find_definitions("a.py", PYTHON, "Shape.area")
    assert area.signature == 'async def area(self, unit="é😀") -> float'
    [area] = find_definitions("a.java", SAMPLES["Shape.java"][0], "area")
    assert area.signature == "public <T> int area(T unit)"


def test_variance_is_read_on_a_line_of_its_own_and_stays_in_the_signature():
    text = "interface Box<\n  /** Why. */\n  out T = unknown,\n\tin U extends T,\n  in out V\n> { get(): T }\n"
    text += 'const has = "a"\n  in Box;\n'
    assert syntax_errors("a.ts", text) == []
    [box] = find_definitions("a.ts", text, "Box")
    assert box.signature == "interface Box<out T = unknown, in U extends T, in out V>"


def test_macros_that_annotate_do_not_hide_a_declaration():
    text = """\
__BEGIN_DECLS
namespace lib LIB_VISIBILITY(default) {
class LIB_API Shape {
  // Its sides.
  LIB_INLINE List<Side> sides() const LIB_NOEXCEPT;
};
extern int count(char *s) __THROW __nonnull ((1));
MY_BOOL ready(void) { return (int) MY_TRUE; }
}
"""
    with Parser() as parser:
        survey = parser.run(outline, "a.h", text)
    assert [(one.name, one.first) for one in survey.definitions] == [
        ("lib", 2),
        ("lib.Shape", 3),
        ("lib.Shape.sides", 4),
        ("lib.count", 7),
        ("lib.ready", 8),
    ]
    assert not survey.broken_at


def test_a_field_that_names_its_lock_is_a_field():
    text = "class Queue {\n  Item* head_ GUARDED_BY(mu_);\n  int size_\n      ABSL_GUARDED_BY(mu_) = 0;\n};\n"
    with Parser() as parser:
        found = parser.run(outline, "a.h", text).definitions
    assert [(one.kind, one.name) for one in found[1:]] == [("field", "Queue.head_"), ("field", "Queue.size_")]
    assert syntax_errors("a.h", text) == []


def test_a_google_test_has_the_name_that_its_runner_prints():
    text = "TEST(Sums, Adds) {\n  int local = 1;\n}\nTEST_F(Sums,\n       Carries) {}\nTEST(alone) {}\n"
    with Parser() as parser:
        found = parser.run(outline, "a.cc", text).definitions
    assert [(one.name, one.first) for one in found] == [("Sums.Adds", 1), ("Sums.Carries", 4), ("TEST", 6)]
    assert [one.signature for one in find_definitions("a.cc", text, "Sums.Adds")] == ["TEST(Sums, Adds)"]


def test_a_whole_name_wins_over_the_end_of_one():
    text = "def get(): ...\nclass A:\n    def get(self): ...\n    def put(self): ...\n"
    names = {
        name: [one.name for one in find_definitions("a.py", text, name)] for name in ("get", "A::get", "put", "B.put")
    }
    assert names == {"get": ["get"], "A::get": ["A.get"], "put": ["A.put"], "B.put": []}


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("a.lua", "def a; end", "Python, JavaScript"),
        ("a.py", "a = 1\n" * 400_000, "parsed up to"),
        ("a.js", "/* " * 40_000, "too long"),
    ],
    ids=["language", "size", "time"],
)
def test_what_cannot_be_parsed_points_to_grep(path, text, cause):
    with pytest.raises(Invalid, match=f"{cause}.*Grep"):
        find_definitions(path, text, "a")


@pytest.mark.parametrize(
    ("path", "text", "line", "message"),
    [
        ("a.py", "def f():\nreturn 1\n", 2, "expected an indented block after function definition"),
        ("a.py", "x = 1\n  y = 2\n", 2, "unexpected indent"),
        ("a.py", 'def f[\n T = int](a):\n    x = f"{a["k"]}"\n      y = 2\n', 4, "unexpected indent"),
        ("a.py", "x = (1,\n", 1, "'(' was never closed"),
        ("a.c", "int f() {\n  int x = 1\n}\n", 2, "missing `;`"),
        ("a.ts", "let a = 1;\nlet b = ) 2;\n", 2, "cannot parse `)`"),
        ("a.rs", "fn f() {\n    g();\n", 1, "cannot parse `fn f() {`"),
    ],
)
def test_a_syntax_error_has_its_line(path, text, line, message):
    assert [(one.line, one.message) for one in syntax_errors(path, text)] == [(line, message)]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", 'class A[T]:\n    x = t"{1}"\ntry: pass\nexcept A, B: pass\n'),
        ("a.py", "x = '\udcff\\d'\n"),
        ("a.py", ""),
        ("a.js", ""),
        ("a.ts", 'export type * from "x";\ninterface I<in out T, out U> {}\nusing a = b satisfies C;\n'),
        ("a.rs", 'unsafe extern "C" { safe fn g(); }'),
        ("a.h", "class LIB_API A { LIB_INLINE A() {} };\n"),
    ],
)
def test_valid_code_has_no_errors(path, text):
    assert syntax_errors(path, text) == []
