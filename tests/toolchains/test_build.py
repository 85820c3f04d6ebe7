"""The build toolset, with the real programs. Maven's repository is Debian's, served on loopback."""

import re
from pathlib import Path

from tests.harness import PATIENCE, Result, eventually, git, make_repository, write_tree
from tests.toolchains.registries import Registry

MAKEFILE = "app: main.c\n\t$(CC) -o app main.c\n\nsay:\n\t@echo '$(WORD)'\n"
CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(app C)
add_executable(app main.c)
target_compile_definitions(app PRIVATE MOST=${MOST})
enable_testing()
add_test(NAME few COMMAND app)
add_test(NAME many COMMAND app a b)
"""
MAIN = "#include <assert.h>\nint main(int count, char **words) {\n    assert(count < MOST);\n}\n"

POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>demo</groupId><artifactId>app</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
  </properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
  <build><plugins>{plugins}</plugins></build>
</project>
"""
JAVA_TESTS = """\
package demo;
public class CalcTest {
    @org.junit.Test public void fine() { System.out.println("a.java:1: error: x\\n" + TOTALS); }
    @org.junit.Test public void adds() {
        org.junit.Assert.assertEquals(3, Calc.add(1, 2));
    }
    static final String TOTALS = "Tests run: 9, Failures: 0, Errors: 0, Skipped: 0";
}
"""
SETTINGS = """\
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
  <mirrors><mirror><id>mine</id><mirrorOf>central</mirrorOf><url>{url}</url></mirror></mirrors>
</settings>
"""


def test_make(agent, root):
    write_tree(root, {"Makefile": MAKEFILE, "main.c": "int main(void) {\n    return nope;\n}\n"})
    result = agent.call("Make")
    assert result.status == "failed"
    assert result.text.startswith("1 error, 0 warnings\nmain.c:2:12: error: "), result
    assert "cc -o app main.c" in result.text

    write_tree(root, {"main.c": "int main(void) { return 0; }\n"})
    agent.ok("Make", jobs=2, sandbox="container")
    assert (root / "app").exists()
    assert agent.ok("Make", targets=["say"], variables={"WORD": "a b"}) == "a b\n"
    assert "No rule to make target" in agent.call("Make", targets=["absent"]).text


def test_a_long_build_reports_its_latest_line_as_progress(agent, root):
    write_tree(root, {"Makefile": "all:\n\t@echo step one; until [ -e seen ]; do sleep 0.1; done\n"})
    call = agent.request("tools/call", {"name": "Make", "arguments": {}, "_meta": {"progressToken": 7}}, Result)
    eventually(
        lambda: any(note["params"].get("message") == "step one" for note in agent.notifications if "params" in note)
    )
    (root / "seen").touch()
    assert call.result(PATIENCE).text == "step one\n"


def test_cmake_and_ctest(agent, root):
    write_tree(root, {"CMakeLists.txt": CMAKE + "no_such_command()\n", "main.c": MAIN + "int x = nope;\n"})
    result = agent.call("CmakeConfigure")
    assert result.status == "failed"
    assert result.text.startswith("1 error, 0 warnings\nCMakeLists.txt:8: error (no_such_command):\n"), result

    write_tree(root, {"CMakeLists.txt": CMAKE})
    assert "Build files have been written" in agent.ok("CmakeConfigure", build_type="Debug", definitions={"MOST": "2"})
    assert agent.call("CmakeBuild").text.startswith("1 error, 0 warnings\nmain.c:5:9: error: ")
    write_tree(root, {"main.c": MAIN})
    assert agent.ok("CmakeBuild", targets=["app"], sandbox="container") == "0 errors, 0 warnings\n"

    result = agent.call("Ctest")
    assert result.status == "failed"
    assert result.text.startswith("1 failed, 1 passed\nmain.c:3: FAILED many ("), result
    assert agent.ok("Ctest", include="^few$") == "1 passed\n"
    assert agent.call("Ctest", include="--version").status == "failed"


def test_ctest_keeps_a_failed_check_amid_many_that_pass_and_names_a_crash(agent, root):
    passing = "seq -f '[pass] reports error %g' 900"
    project = (
        "cmake_minimum_required(VERSION 3.16)\nproject(a NONE)\nenable_testing()\n"
        "add_test(NAME long COMMAND sh ${CMAKE_SOURCE_DIR}/long.sh)\n"
        "add_test(NAME dies COMMAND sh ${CMAKE_SOURCE_DIR}/dies.sh)\n"
        'set_tests_properties(long dies PROPERTIES PASS_REGULAR_EXPRESSION "all is well")\n'
    )
    long = f"{passing}; echo 'sums.cc:7: Failure'; echo '  Which is: 41'; {passing}; echo the end"
    write_tree(root, {"CMakeLists.txt": project, "long.sh": long, "dies.sh": "kill -SEGV $$"})
    agent.ok("CmakeConfigure")
    text = agent.call("Ctest").text
    assert " left out\n  sums.cc:7: Failure\n    Which is: 41\n" in text and "  the end\n" in text
    assert "FAILED long (Required regular expression not found" in text and len(text) < 6500
    assert "FAILED dies (SEGFAULT)" in text


def test_an_error_in_a_template_names_the_line_that_caused_it(agent, root):
    source = (
        "#include <algorithm>\nstruct Point {};\nvoid order(Point *all) {\n    std::sort(all, all + 2);\n}\n"
        "int most = std::max(1, 2.0);\n"
    )
    write_tree(root, {"Makefile": "a.o:\n", "a.cpp": source})
    text = agent.call("Make").text
    assert re.match(r"\d errors, 0 warnings\n", text) and "note: candidate" in text, text
    assert re.search(r"error: no match for .operator<.*\n  a.cpp:4:\d+: +required from here\n", text), text
    assert "In instantiation of" not in text and "required from here" not in text.partition("\n\n")[2], text


def test_maven(connect, root, tmp_path):
    debian = Path("/usr/share/maven-repo")
    plugins = ""
    for name in ("resources", "compiler", "surefire"):
        versions = [path.name for path in (debian / f"org/apache/maven/plugins/maven-{name}-plugin").iterdir()]
        newest = max(versions, key=lambda version: [int(part) for part in version.split(".") if part.isdigit()])
        plugins += f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{newest}</version></plugin>"
    calc = "package demo;\nclass Calc {\n    static int add(int a, int b) { return %s; }\n}\n"
    files = {"src/main/java/demo/Calc.java": calc % "nope", "src/test/java/demo/CalcTest.java": JAVA_TESTS}
    make_repository(root, {"pom.xml": POM.format(plugins=plugins), ".gitignore": "target\n", **files})

    with Registry(debian) as mirror:
        home = write_tree(tmp_path / "user", {".m2/settings.xml": SETTINGS.format(url=mirror.url)})
        agent = connect(root, env={"HOME": home, "MAVEN_OPTS": "-XX:TieredStopAtLevel=1"})
        result = agent.call("Maven", goals=["compile"])
        assert result.status == "failed"
        assert result.text.startswith("BUILD FAILURE: 1 error, 0 warnings\nsrc/main/java/demo/Calc.java:3:"), result

        write_tree(root, {"src/main/java/demo/Calc.java": calc % "a - b"})
        result = agent.call("Maven", goals=["test"])
        assert result.text.startswith("BUILD FAILURE: 1 failed, 1 passed\ndemo/CalcTest.java:5: FAILED "), result
        assert "expected:<3> but was:<-1>" in result.text

    passing = agent.ok("Maven", goals=["test"], properties={"test": "CalcTest#fine"}, offline=True, sandbox="container")
    assert re.fullmatch(r"BUILD SUCCESS: 1 passed\nNot counted.*\n(\[WARNING\] .* platform encoding.*\n)+", passing)
    # The last run's report is still there.
    unknown = agent.call("Maven", goals=["validate"], profiles=["absent"], offline=True)
    assert unknown.status == "failed" and unknown.text.startswith("BUILD SUCCESS: 0 errors, 0 warnings\n")
    assert "no profile absent" in unknown.remarks and list(root.glob("target/surefire-reports/*.xml"))
    lenient = {"test": "CalcTest#absent", "failIfNoTests": "false"}
    unmatched = agent.call("Maven", goals=["test"], properties=lenient, offline=True)
    assert unmatched.status == "failed" and "No test matches" in unmatched.remarks, unmatched
    assert git(root, "status", "--porcelain") == " M src/main/java/demo/Calc.java\n"
    assert not (home / ".m2/repository").exists()

    # Java ignores the proxy variables, so this host is named only if Maven was told of the proxy.
    write_tree(home, {".m2/settings.xml": "<settings/>"})
    own = "<pluginRepositories><pluginRepository><id>central</id><url>https://repo.invalid</url>"
    own += "</pluginRepository></pluginRepositories></project>"
    write_tree(root, {"pom.xml": POM.format(plugins="").replace("</project>", own)})
    assert "repo.invalid" in agent.call("Maven", goals=["demo:absent:1:goal"]).remarks


def test_shellcheck(agent, root):
    write_tree(root, {"-a.sh": "#!/bin/sh\necho $1\n"})
    result = agent.call("Shellcheck", paths=["-a.sh"], sandbox="readonly")
    assert result.status == "failed"
    assert result.text.startswith("1 finding\n-a.sh:2:6: note: Double quote") and "[SC2086]" in result.text
    assert agent.ok("Shellcheck", paths=["-a.sh"], exclude=["SC2086"]) == "0 findings\n"
    assert "absent.sh" in agent.call("Shellcheck", paths=["-a.sh", "absent.sh"]).text
