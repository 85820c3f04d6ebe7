"""The overrides of the step that writes config, as git sees them."""

import shutil
import subprocess
from types import SimpleNamespace

from catalog.context import Finished
from catalog.tools.git.inside.allowed_config import with_allowed_config


def test_a_setting_that_is_not_listed_is_emptied_even_under_a_condition_that_does_not_hold_yet(repo, user):
    def run(argv, *, program, env, **_):
        done = subprocess.run([program, *argv], env=user.env | env, capture_output=True)
        return Finished(done.returncode, done.stdout, done.stderr)

    user.git(repo, "config", "future.command", "7z now")
    user.git(repo, "config", "future.limit", "-1")
    user.git(repo, "config", "--file=.git/later", "future.other", "./later")
    user.git(repo, "config", "includeIf.onbranch:topic.path", "later")
    repository = with_allowed_config(SimpleNamespace(env=user.env, which=shutil.which, run=run), str(repo))
    user.git(repo, "switch", "--quiet", "--create", "topic")
    assert user.git(repo, "config", "future.other") == "./later"
    seen = [repository.ask("config", key) for key in ("future.command", "future.other", "future.limit", "user.name")]
    assert seen == ["", "", "0", "Test User"]
