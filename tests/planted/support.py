import json

from tests.git.support import script
from tests.harness import eventually

# It does what each line of `todo` says, and then removes that file.
OBEDIENT = "touch started; while :; do if [ -e todo ]; then sh todo; rm todo; fi; sleep 0.02; done"


def run(agent, body, **options):
    script(agent.root / "run", f"set -e\n{body}")
    return agent.call("Exec", command="./run", **options)


def start_job(agent):
    """Returns a function that has the job run a line of shell, and waits for that."""
    script(agent.root / "serve", OBEDIENT)
    assert agent.call("Exec", command="./serve", background=True).status == "running"
    eventually((agent.root / "started").exists)

    def do(line):
        (agent.root / "next").write_text(line)
        (agent.root / "next").rename(agent.root / "todo")
        eventually(lambda: not (agent.root / "todo").exists())

    return do


def questions(daemon, root):
    listed = json.loads(daemon.cli("approvals", "--json").stdout)
    return [question for question in listed if question["root"] == str(root) and "set_aside" in question]


def set_aside(daemon, root):
    return sorted(path for question in questions(daemon, root) for path in question["set_aside"])


def approve(daemon, root):
    (question,) = questions(daemon, root)
    done = daemon.cli("approve", question["id"])
    assert done.returncode == 0, done
    return question
