"""Whatever git discards from the working tree, Undo brings back."""

import os

from tests.git.support import script, system_git, tree
from tests.harness import write_tree


def test_undo_reverses_restore_reset_clean_and_abort(repo, user, agent):
    def undone(tool, force=False, **arguments):
        before = tree(repo)
        result = agent.call(tool, **arguments)
        assert result.status == "ok" and "Undo" in result.remarks and tree(repo) != before, result
        agent.ok("Undo", force=force)
        assert tree(repo) == before, tool

    user.git(repo, "switch", "--quiet", "--create", "other")
    user.commit(repo, {"in the way": "theirs\n"})
    user.git(repo, "switch", "--quiet", "--create", "clash", "main")
    user.commit(repo, {"a.txt": "clash\n"})
    user.git(repo, "switch", "--quiet", "main")
    odd = {'new/"quoted"\n.txt': "q", os.fsdecode(b"bytes/caf\xe9"): "b", "größe": "g"}
    write_tree(repo, {"a.txt": b"caf\xe9\r\n", "in the way": "mine\n", "build/out.o": "o", **odd})
    write_tree(repo, {".git/info/exclude": "build\n"})
    script(repo / "tool.sh", "true")
    (repo / "b.txt").unlink()

    undone("GitRestore", paths=["."])
    undone("GitClean")
    undone("GitClean", ignored=True, paths=["build"])
    undone("GitReset", ref="other", mode="hard")

    user.git(repo, "commit", "--quiet", "--all", "--message=Mine")
    assert agent.call("GitMerge", ref="clash").status == "failed"
    write_tree(repo, {"a.txt": "an hour of resolving\n"})
    undone("GitMerge", force=True, action="abort")  # the merge itself stays ended


@system_git
def test_what_is_too_large_to_record_is_only_discarded_when_asked(repo, user, agent):
    with open(repo / "huge", "wb") as file:
        file.truncate(8 << 30)
    refused = agent.call("GitClean")
    assert refused.status == "limit" and "no_undo" in refused.remarks and (repo / "huge").exists()
    agent.ok("GitClean", no_undo=True)
    assert not (repo / "huge").exists()


@system_git
def test_clean_refuses_when_it_cannot_see_the_ignore_file(repo, user, agent):
    write_tree(user.home, {"ignored": "*.mine\n"})
    write_tree(repo, {"notes.mine": "n", "junk": "j"})
    user.git(repo, "config", "core.excludesFile", "~/ignored")
    assert agent.call("GitClean").status == "denied" and (repo / "junk").exists()
    user.git(repo, "config", "--unset", "core.excludesFile")
    user.configure("[core]\nexcludesFile = ~/ignored")
    assert agent.ok("GitClean") == "Removing junk\n" and (repo / "notes.mine").exists()


@system_git
def test_a_result_names_its_change_once_even_without_checkpoints(own_daemon, repo, user):
    agent = own_daemon.connect(repo, env=user.env)
    user.git(repo, "switch", "--quiet", "--create", "other")
    user.commit(repo, {"b.txt": "other\n"})
    write_tree(repo, {"a.txt": "draft\n", "junk": "j"})
    results = [agent.call("GitReset", mode="hard"), agent.call("GitClean"), agent.call("GitSwitch", branch="main")]
    assert [result.remarks for result in results] == [
        f"[stockade] Changed while it ran: {names}. Undo reverses it (change {number})."
        for number, names in enumerate(["`a.txt`", "`junk` (removed)", "`b.txt`"], 1)
    ]
    own_daemon.configure("[limits]\ncheckpoint_bytes = 0\n")
    write_tree(repo, {"junk": "j"})
    assert (
        agent.call("GitClean").remarks
        == "[stockade] Changed while it ran: `junk` (removed). Undo reverses it (change 4)."
    )


@system_git
def test_ignored_files_that_clean_removes_stay_out_of_the_diff(repo, user, agent):
    user.commit(repo, {".gitignore": "*.o\nnode_modules/\n"})
    write_tree(repo, {"notes": "n\n", "node_modules/left/index.js": "js\n", **{f"{n}.o": "o\n" for n in range(3)}})
    before = tree(repo)
    said = agent.call("GitClean", ignored=True).remarks
    assert "ran: `notes` (removed), 4 ignored paths." in said and "cannot bring back `node_modules`" in said, said
    del before["node_modules/left/index.js"]
    shown = agent.call("Changes", diff=True)
    assert shown.text.count("diff --git") == 1 and "a/notes" in shown.text and "as ignored" in shown.remarks, shown
    agent.ok("Undo")
    assert tree(repo) == before
