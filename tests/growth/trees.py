"""Large trees, and a host that keeps changing them."""

import contextlib
import itertools
import os
import re
import threading

from sandbox.plan.model import STAND_IN_HEADER
from sandbox.secrets.placeholders import PLACEHOLDER
from tests.harness import write_tree

SECRET = "KEY=the-secret"
PROGRAMS = ("--allow-command", "cat", "--allow-command", "touch")


def packages(root, count):
    """Each has a hidden file and a protected folder."""
    files = {".env": SECRET, ".vscode/settings.json": "{}", "index.js": ""}
    return write_tree(root, {f"packages/p{n}/{name}": text for n in range(count) for name, text in files.items()})


def without_stand_ins(text):
    """What a command printed, less the stand-ins for files that hold SECRET."""
    return re.sub(f"{STAND_IN_HEADER}\nKEY={PLACEHOLDER.pattern}\n", "", text)


def folders(root, count):
    for number in range(count):
        os.makedirs(f"{root}/src/a{number // 100}/b{number % 100}")
    return root


def rewrite(root, number):
    (root / ".env.local").write_text(f"{SECRET}{number}")


def replace(root, number):
    (root / "node_modules").mkdir(exist_ok=True)
    (root / "node_modules/new").write_text(f"{SECRET}{number}")
    (root / "node_modules/new").replace(root / ".env.local")


def add(root, number):
    write_tree(root, {f"made/{number}/.env.local": f"{SECRET}{number}"})


@contextlib.contextmanager
def repeated(change, root, pause_s=0.05):
    """Call `change(root, number)` again and again on a thread, for as long as the block lasts."""
    stop = threading.Event()

    def run():
        for number in itertools.count(1):
            change(root, number)
            if stop.wait(pause_s):
                return

    change(root, 0)
    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
