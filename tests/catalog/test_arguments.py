from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog import rules
from catalog.confinement import locate
from catalog.registry import Tool
from catalog.rules import Between, Doc, Keys, Name, PassThrough, ReadPath, Text
from catalog.spec import Args, Body, Spec
from catalog.toolset import TOOLSETS, Toolset
from protocol.errors import CallError, Denied, Invalid, SpecError
from protocol.grants import Grants
from protocol.levels import Access, Permission
from tests.catalog.samples import scope_for


class Pair(Args, frozen=True):
    left: Annotated[str, Text]


class Mixed(Args, frozen=True):
    text: Annotated[str, Text, Doc("Text.")] = "unset"
    count: Annotated[int, Between(1, 100), Doc("Count.")] = 7
    flag: Annotated[bool, Doc("Flag.")] = False
    names: Annotated[tuple[str, ...], Text, Doc("Names.")] = ()
    path: Annotated[str | None, ReadPath, Doc("Path.")] = None
    mode: Annotated[Literal["a", "b"], Doc("Mode.")] = "a"
    table: Annotated[dict[str, str] | None, Keys(Name), Text, Doc("Table.")] = None
    pairs: Annotated[tuple[Pair, ...], Doc("Pairs.")] = ()


def tool_of(args, **fields):
    fields = {"access": Access.RUN, "description": "Does it.", **fields}
    return Tool(
        Spec(
            name="Sample",
            toolset="sample",
            module="",
            args=args,
            body=Body.COMMAND,
            function=list,
            permission=Permission.SYSTEM_EXEC,
            **fields,
        )
    )


def read(root, **arguments):
    return tool_of(Mixed).read(arguments, scope_for(root))


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({"count": "20"}, Mixed(count=20)),
        ({"count": 20.0}, Mixed(count=20)),
        ({"flag": "true"}, Mixed(flag=True)),
        ({"flag": "False"}, Mixed()),
        ({"names": '["a", "b"]'}, Mixed(names=("a", "b"))),
        ({"names": "a b"}, Mixed(names=("a b",))),
        ({"names": "[id].tsx"}, Mixed(names=("[id].tsx",))),
        ({"names": ["", "null"]}, Mixed(names=("", "null"))),
        ({"table": '{"k": "v"}'}, Mixed(table={"k": "v"})),
        ({"pairs": '[{"left": "x"}]'}, Mixed(pairs=(Pair("x"),))),
        ({"pairs": {"left": "x"}}, Mixed(pairs=(Pair("x"),))),
        ({"text": None, "count": None, "names": None, "path": None, "cwd": None, "sandbox": None}, Mixed()),
        ({"count": "", "flag": "null", "names": "", "path": "", "mode": "", "table": "", "cwd": ""}, Mixed()),
        ({"names": "null", "pairs": "null", "table": "null"}, Mixed(names=("null",))),
        ({"wait_for_previous": True}, Mixed()),
        *[({"text": text}, Mixed(text=text)) for text in ("", "null", "true", "20", '["a"]', " x ")],
        ({"path": "app/[id]/$slug (copy).tsx"}, Mixed(path="app/[id]/$slug (copy).tsx")),
        ({"path": "-rf"}, Mixed(path="./-rf")),
        ({"path": "@options"}, Mixed(path="./@options")),
    ],
)
def test_arguments_are_read_as_clients_send_them(root, sent, received):
    assert read(root, **sent)[0] == received


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ({"count": "many"}, "count: Expected a whole number"),
        ({"count": 1.5}, "count: Expected a whole number"),
        ({"count": True}, "count: Expected a whole number"),
        ({"count": 101}, "from 1 to 100"),
        ({"flag": "yes please"}, "true or false"),
        ({"text": ["a"]}, "Expected a string"),
        ({"text": "a\0b"}, "NUL"),
        ({"text": "\ud800"}, "surrogate"),
        ({"mode": "c"}, "not one of: a, b"),
        ({"pairs": [{}]}, "`left` is missing"),
        ({"path": "x" * 256}, "too long"),
        ({"file": "a"}, "Valid arguments: text, count, flag, names, path, mode, table, pairs, cwd, sandbox, envs"),
    ],
)
def test_a_bad_argument_is_named_with_its_cause(root, sent, said):
    with pytest.raises(Invalid, match=said):
        read(root, **sent)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["left", "k", ""]), inner, max_size=2),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from([*Mixed.__struct_fields__, "cwd", "envs", "timeout_s", "publish"]), JSON))
def test_any_json_is_read_or_refused(tmp_path, arguments):
    try:
        args, _ = read(tmp_path, **arguments)
    except CallError as error:
        assert str(error).split(":")[0] in arguments
    else:
        assert 1 <= args.count <= 100


@pytest.mark.parametrize(
    "name", ["LD_PRELOAD", "DYLD_INSERT_LIBRARIES", "GIT_SSH_COMMAND", "GIT_DIR", "BASH_ENV", "PATH", "https_proxy"]
)
def test_variables_that_run_or_redirect_are_refused(root, name):
    allowed = {"DEBUG": "1", "GIT_AUTHOR_NAME": "A"}
    assert read(root, envs=allowed)[1].envs == allowed
    with pytest.raises(Denied, match=name):
        read(root, envs={name: "x"})


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (
            rules.GitRef,
            ["HEAD@{1}", "a..b", "v1^{}", "main:src/a.py", "@{2 days ago}", "é/ü"],
            ["-x", "a b", "a;b", "$(x)"],
        ),
        (rules.PackageSpec, ["pkg>=2", "a[b,c]>=1,<2", "@s/n@^1.2", "a == 1.*"], ["-e", "a;b", "a @ http://x", "$(x)"]),
        (
            rules.Url,
            ["http://a.example/x?y=$(z)", "https://[::1]:8/"],
            ["file:///a", "a.example", "http://a/ b", "ftp://a:1"],
        ),
        (rules.Name, ["a.b-c", "x/y"], ["-a", "a|b", "a\n"]),
    ],
)
def test_grammars(root, rule, good, bad):
    assert [rule.check(value, scope_for(root)) for value in good] == good
    for value in bad:
        with pytest.raises(Invalid):
            rule.check(value, scope_for(root))


@given(st.lists(st.sampled_from(["a", "b", "up", "deep", "out", "gone", "..", ".", ""]), min_size=1, max_size=6))
def test_paths_resolve_as_the_system_resolves_them(tmp_path, parts):
    root = tmp_path / "proj"
    if not root.exists():
        (root / "a/b").mkdir(parents=True)
        for name, target in {"a/up": "..", "deep": "a/b", "out": tmp_path, "a/b/gone": "../../../nothing"}.items():
            (root / name).symlink_to(target)
    path = "./" + "/".join(parts)
    assert locate(path, str(root)).target == str((root / path).resolve())


def test_a_loop_of_links_cannot_hide_a_way_out(root, outside):
    (root / "loop").symlink_to("loop")
    (root / "out").symlink_to(outside)
    (root / "trick").symlink_to("loop/../out/x")
    assert read(root, path="plain")[0].path == "plain"
    for path in ("loop", "loop/../out/x", "trick"):
        with pytest.raises(CallError):
            read(root, path=path)


class NoRule(Args, frozen=True):
    value: Annotated[str, Doc("Value.")]


class NoRuleInside(Args, frozen=True):
    values: Annotated[tuple[NoRule, ...], Doc("Values.")]


class Unbounded(Args, frozen=True):
    value: Annotated[int, Text, Doc("Value.")]


class NoKeyRule(Args, frozen=True):
    value: Annotated[dict[str, str], Text, Doc("Value.")]


class Passes(Args, frozen=True):
    value: Annotated[str, PassThrough, Doc("Value.")]


@pytest.mark.parametrize(
    ("args", "fields", "said"),
    [
        (NoRule, {}, "NoRule.value needs exactly one rule"),
        (NoRuleInside, {}, "NoRule.value needs exactly one rule"),
        (Unbounded, {}, "one rule for int"),
        (NoKeyRule, {}, "for its keys"),
        (Pair, {}, "no Doc"),
        (Passes, {"description": ""}, "needs a description"),
        (Passes, {"access": Access.READ}, "passes arguments through"),
        (Passes, {"grants": Grants(secret_variables=("TOKEN",))}, "cannot hold credentials"),
    ],
)
def test_an_incomplete_spec_is_refused(args, fields, said):
    assert tool_of(Passes).spec.name == "Sample"
    with pytest.raises(SpecError, match=said):
        tool_of(args, **fields)


def test_a_declaration_needs_access_and_a_permission():
    def sample(args: Passes):
        """Does it."""

    toolset = Toolset("sample")
    del TOOLSETS["sample"]
    with pytest.raises(SpecError, match="no access"):
        toolset.command()(sample)
    with pytest.raises(SpecError, match="no permission"):
        toolset.command(access=Access.REMOTE)(sample)
    assert toolset.command(access=Access.RUN)(sample).permission is Permission.SYSTEM_EXEC
