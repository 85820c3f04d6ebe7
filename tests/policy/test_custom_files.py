from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.policy.custom.declaration import compile_tool
from broker.policy.settings import Settings
from protocol.errors import Invalid, SetupError
from protocol.grants import Network

HEAD = 'name = "Lint"\ndescription = "Lint it."\nprogram = "lint"\n'


def tool(argv, access="read", more="", **args):
    """Lines 1 to 3 are HEAD, 4 is access, 5 is argv, 6 is `more`, and the arguments follow one a line."""
    declared = "".join(f'args.{name} = {{ description = "d", {keys} }}\n' for name, keys in args.items())
    return f'{HEAD}access = "{access}"\nargv = {argv!r}\n{more}\n{declared}'


def argv(source, **values):
    spec = compile_tool("t.toml", source).spec
    return spec.function(spec.args(**values)).argv


def test_the_template():
    source = tool(
        [
            "run",
            ["{fix}", "--fix"],
            "--jobs={jobs}",
            ["--only", "{only}"],
            ["-x", "{skip}"],
            "{{x}}",
            "{}",
            "--",
            "{paths}",
        ],
        fix='type = "boolean"',
        jobs='type = "integer", min = 0, max = 8, default = 2',
        only='type = "name", optional = true',
        skip='type = "glob", list = true, optional = true',
        paths='type = "read_path", list = true, default = ["."]',
    )
    assert argv(source) == ["run", "--jobs=2", "{x}", "{}", "--", "."]
    assert argv(source, fix=True, jobs=0, only="a", skip=("b", "{fix}"), paths=("c d", "$(e)")) == [
        *("run", "--fix", "--jobs=0", "--only", "a", "-x", "b", "-x", "{fix}", "{x}", "{}", "--", "c d", "$(e)")
    ]


def test_the_schema_and_grants():
    more = 'grants = { hosts = ["a.example"], caches = "~/.cache/lint", env = { A = "1" } }'
    args = {"mode": 'type = "choice", choices = ["a", "-b"]', "n": 'type = "integer", min = 1, max = 5, default = 3'}
    compiled = compile_tool("t.toml", tool(["{mode}", "{n}"], "run", more, **args))
    schema = compiled.describe()["inputSchema"]
    assert schema["required"] == ["mode"]
    assert schema["properties"]["mode"] == {"type": "string", "enum": ["a", "-b"], "description": "d"}
    assert schema["properties"]["n"] == {
        "type": "integer",
        "minimum": 1,
        "maximum": 5,
        "default": 3,
        "description": "d",
    }
    spec = compiled.spec
    assert (spec.permission, spec.grants.network, spec.grants.env) == ("system:exec", Network.LISTED, (("A", "1"),))


VALUE = st.text("-=@a", max_size=3)


@given(
    st.sampled_from(["{a}{b}", "{a}-{b}", "{a}={b}", "-o{a}{b}", "--key={a}{b}", "x{a}{b}", "{c}{a}{b}"]), VALUE, VALUE
)
def test_a_value_never_becomes_an_option(item, a, b):
    extra = {"c": 'type = "choice", choices = ["-"], default = "-"'} if "{c}" in item else {}
    try:
        [filled] = argv(tool([item], a='type = "text"', b='type = "text"', **extra), a=a, b=b)
    except Invalid:
        assert a[:1] != "a" or not b or extra
    else:
        literal = item.partition("{")[0]
        assert filled.startswith(literal) and filled != "-o" and (literal or filled[0] not in "-@")


def test_a_dash_is_ordinary_where_it_cannot_be_an_option():
    assert argv(tool(["--grep={a}", "--", "{a}"], a='type = "text"'), a="-x") == ["--grep=-x", "--", "-x"]
    assert argv(tool(["{a}"], "run", a='type = "pass_through"'), a="-x") == ["-x"]
    # This `--` is left out with its group, so it protects nothing.
    source = tool([["{on}", "--"], "{n}"], on='type = "boolean"', n='type = "integer", min = -9, max = 9')
    assert argv(source, on=True, n=-1) == ["--", "-1"]
    with pytest.raises(Invalid, match="option"):
        argv(source, n=-1)


TEXT = 'type = "text"'


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        (HEAD, 1, "needs `access`"),
        (tool([]).replace("Lint", "Exec"), 1, "built-in"),
        (tool([]).replace('"lint"', '"lint --all"'), 3, "without arguments"),
        (tool([]).replace('"lint"', '"./lint"'), 3, "project code"),
        (tool([], "execute"), 4, "read, run, write, remote"),
        (tool("lint {a}", a=TEXT), 5, "no shell"),
        (tool(["{paht}"], path=TEXT), 5, "Did you mean `path`?"),
        (tool(["--{a}"], a=TEXT), 5, "would choose the option"),
        (tool(["-{a}"], a=TEXT), 5, "would choose the option"),
        (tool(["{a}"], a='type = "boolean"'), 5, "switches a group"),
        (tool(["{a}"], a='type = "content"'), 5, "only `stdin`"),
        (tool([["{a}", "{b}"]], a=f"{TEXT}, list = true", b=f"{TEXT}, list = true"), 5, "only one list"),
        (tool([], more="version = 2"), 6, "Upgrade"),
        (tool([], more="grants.host = []"), 6, "Did you mean `hosts`?"),
        (tool([], more='grants.caches = "~/../etc"'), 6, "under the home folder"),
        (tool([], a=TEXT), 7, "Neither"),
        (tool(["{cwd}"], cwd=TEXT), 7, "already"),
        (tool(["{a}"], a='type = "string"'), 7, "not an argument type"),
        (tool(["{a}"], a='type = "integer"'), 7, "needs `max` and `min`"),
        (tool(["{a}"], a=f"{TEXT}, min = 1"), 7, "does not apply"),
        (tool(["{a}"], a=f"{TEXT}, default = 1"), 7, "Expected `str`"),
        (tool(["{a}"], a='type = "choice", choices = ["x"], default = "y"'), 7, "among the choices"),
        (tool(["{a}"], a='type = "pattern", pattern = "("'), 7, "regular expression"),
        (tool(["{a}"], a='type = "write_path"'), 7, "cannot write"),
        (tool(["{a}"], a='type = "pass_through"'), 1, "must be `run` or `remote`"),
        (tool([], "run", 'grants.secret_variables = "TOKEN"'), 1, "cannot hold credentials"),
    ],
)
def test_a_mistake_is_named_with_its_line(source, line, cause):
    with pytest.raises(SetupError) as raised:
        compile_tool("t.toml", source)
    assert f"t.toml, line {line}: " in str(raised.value) and cause in str(raised.value)


def test_reloading(home):
    folder = Path(home.config_dir, "tools")
    (folder / "broken.toml").write_text("name =")
    (folder / ".#lint.toml").symlink_to("an editor's lock")
    (folder / "lint.toml").write_text(tool(["one"]))
    settings = Settings(home)
    first = settings.custom_tools["Lint"]
    assert "broken.toml, line 1" in settings.problem and "left out" in settings.problem

    (folder / "broken.toml").write_text(tool(["rival"]))
    assert settings.refresh()
    assert settings.custom_tools == {"Lint": first} and "has the name Lint too" in settings.problem
    (folder / "broken.toml").unlink()
    (folder / "lint.toml").write_text(tool(["{oops}"]))
    assert settings.refresh()
    assert settings.custom_tools == {"Lint": first} and "last good version" in settings.problem
    (folder / "lint.toml").write_text(tool(["two"]))
    assert settings.refresh()
    assert settings.custom_tools["Lint"] is not first and settings.problem is None
    (folder / "lint.toml").unlink()
    assert settings.refresh()
    assert settings.custom_tools == {}


def test_a_program_under_the_home_folder_is_not_project_code(monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    spec = compile_tool("t.toml", tool([]).replace('"lint"', '["~/my bin/lint", "lint"]')).spec
    assert spec.programs == ("/home/user/my bin/lint", "lint")
    assert spec.grants.reads == ("/home/user/my bin/lint",)
