import pytest

DOCUMENT = '{"items": [{"name": "café", "n": 2}, {"name": "b", "n": 1}]}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_jq_reads_any_encoding(desk, encoding):
    desk.write({"a.json": DOCUMENT.encode(encoding)})
    assert desk.lines("Jq", filter=".items[].name", path="a.json", raw=True) == ["café", "b"]


def test_jq_options(desk):
    desk.write({"a.jsonl": '{"b": 1, "a": "-x"}\n{"b": 2}\n'})
    assert desk.ok("Jq", filter="map(.b) | add", path="a.jsonl", slurp=True) == "3\n"
    assert desk.lines("Jq", filter="-.b", path="a.jsonl") == ["-1", "-2"]
    chosen = {"filter": "select(.a == $v)", "variables": {"v": "-x"}, "compact": True, "sort_keys": True}
    assert desk.ok("Jq", path="a.jsonl", **chosen) == '{"a":"-x","b":1}\n'
    assert "2" in desk.pipe(("Tail", {"path": "a.jsonl", "lines": 1}), ("Jq", {"filter": ".b"})).text


def test_jq_errors(desk):
    desk.write({"cut.json": '{"a":\n[1,\n', "mixed.jsonl": '1\n{"a": 2}\n'})
    broken = desk.call("Jq", filter=".a |", path="mixed.jsonl")
    assert broken.status == "invalid" and "modulemeta" not in broken.all
    cut = desk.call("Jq", path="cut.json")
    assert cut.status == "failed" and "not valid JSON" in cut.remarks and "line 3" in cut.remarks
    partly = desk.call("Jq", filter=".a", path="mixed.jsonl")
    assert (partly.status, partly.text) == ("failed", "2\n")
    assert desk.call("Jq", filter="last(repeat(1))", path="mixed.jsonl", timeout_s=0.3).status == "timeout"


def test_jq_reads_comments_and_says_so(desk):
    desk.write({"tsconfig.json": '{\n // why\n "paths": ["a/*", "http://x/*,]*/",], /* b */\n}'})
    result = desk.call("Jq", filter=".paths[]", path="tsconfig.json", raw=True)
    assert result.text == "a/*\nhttp://x/*,]*/\n" and "comments" in result.remarks


def test_a_long_integer_is_right_or_flagged(desk):
    desk.write({"a.json": '{"id": 1234567890123456789}'})
    result = desk.call("Jq", filter=".id", path="a.json")
    assert result.text == "1234567890123456789\n" or "rounds" in result.remarks


@pytest.mark.parametrize("prefix", ["", "# comment\n"])
@pytest.mark.parametrize("source", ['import "data" as $d; $d', 'include "code"; f', '"code" | modulemeta'])
def test_jq_loads_no_modules(desk, prefix, source):
    desk.write({"a.json": "1", "data.json": '"loaded"', "code.jq": 'module {"x": "loaded"}; def f: "loaded";'})
    for tool in ("Jq", "Yq"):
        result = desk.call(tool, filter=prefix + source, path="a.json")
        assert result.status != "ok" and "loaded" not in result.all


def test_jq_takes_large_input_only_in_pieces(desk):
    record = '{"pad": "' + "x" * 100_000 + '"}'
    desk.write({"one.json": "[" + f"{record}," * 170 + '{"n": 7}]', "many.jsonl": f"{record}\n" * 170 + '{"n": 7}'})
    refused = desk.call("Jq", filter=".[-1].n", path="one.json")
    assert refused.status == "limit" and "stream" in refused.remarks
    assert desk.ok("Jq", filter='select(.[0][-1] == "n") | .[1] // empty', path="one.json", stream=True) == "7\n"
    assert desk.ok("Jq", filter=".n // empty", path="many.jsonl") == "7\n"


def test_yq_reads_yaml_as_people_mean_it(desk):
    source = (
        "on: push\nport: 22:22\nday: 2031-01-02\nmode: 0755\nbase: &b {x: 1.5}\nc: {<<: *b, ref: !Ref é}\n---\non: 2"
    )
    desk.write({"a.yml": source.encode("utf-16"), "p.toml": '[project]\nname = "x"\n'})
    assert desk.lines("Yq", filter=".on", path="a.yml") == ["push", "2"]
    values = desk.ok("Yq", filter=".[0] | [.port, .day, .mode]", path="a.yml", slurp=True, json=True)
    assert values == '["22:22","2031-01-02","0755"]\n'
    assert desk.ok("Yq", filter=".c // empty", path="a.yml") == "x: 1.5\nref: é\n"
    assert desk.ok("Yq", filter=".project.name", path="p.toml") == "x\n"


def test_yq_survives_odd_documents(desk):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))
    desk.write({"aliases": f"a0: &a0 {'x' * 2000}\n{levels}", "broken": "a: [1\nb: 2\n"})
    desk.write({"tag": "a: !!python/object/apply:os.getcwd [7]\n"})
    assert desk.call("Yq", path="aliases").status == "limit"
    assert "line 2" in desk.call("Yq", path="broken").remarks
    assert desk.ok("Yq", path="tag", json=True) == '{"a":[7]}\n'


def test_what_is_not_quite_json_is_named(desk):
    desk.write({"nan.json": '{"loss": NaN}', "page.json": "<!DOCTYPE html>\n<p>Not found</p>\n"})
    assert "NaN" in desk.call("Jq", path="nan.json").remarks
    assert "DOCTYPE" in desk.call("Jq", path="page.json").remarks


@pytest.mark.parametrize(
    ("name", "source", "value", "remark"),
    [
        ("a.yml", "a: !Ref x\nb: !Ref [y]\n", '{"a":"x","b":["y"]}\n', "without their tags: `!Ref`."),
        ("a.yml", "a: 1\nb: 2\na: 3\n", '{"a":3,"b":2}\n', "`a` (line 3)"),
        ("a.yml", "a: &x {k: 1}\nb: {<<: *x, k: !!str 2}\n", '{"a":{"k":1},"b":{"k":"2"}}\n', None),
        ("a.yml", "1: a\n'1': b\n", '{"1":"b"}\n', "`1` (line 2)"),
        ("a.yml", "# nothing\n", "", "holds no document"),
        ("A.TOML", "a = 1\rb = 2\r", '{"a":1,"b":2}\n', None),
    ],
)
def test_yq_says_what_it_leaves_out(desk, name, source, value, remark):
    desk.write({name: source})
    result = desk.call("Yq", path=name, json=True)
    assert (result.status, result.text) == ("ok", value)
    assert remark in result.remarks if remark else "tags" not in result.remarks and "repeated" not in result.remarks


def test_yq_points_out_spaces_that_are_not_spaces(desk):
    desk.write({"key": "a:\u00a01\nb: 2\n", "indent": "a:\n\u00a0\u00a0b: 2\n", "value": "a: 10\u00a0kg\n"})
    for name, status, line in (("key", "failed", 1), ("indent", "ok", 2)):
        result = desk.call("Yq", path=name)
        assert result.status == status and f"Line {line} has U+00A0" in result.remarks
    assert not desk.call("Yq", path="value").remarks


def test_toml_that_only_looks_right_is_refused_with_the_cause(desk):
    desk.write({"bad.toml": "a = 1\r\nb =\u00a02\r\n", "good.toml": "a = 1\rb = 2\r"})
    assert "no-break space" in desk.call("Yq", filter=".b", path="bad.toml").remarks
    assert desk.lines("Yq", filter=".b", path="good.toml") == ["2"]
