"""How a notebook's edit grows with its cells, and the memory that a large one takes."""

import base64
import json
import random
import statistics

from benchmarks.compare import ROUNDS
from benchmarks.figure import Figure
from benchmarks.growth import milliseconds, new_daemon
from benchmarks.large_files import AGENT, peak_memory
from protocol.limits import MIB
from tests.harness import write_tree


def notebook_of(cells, image_bytes=0):
    """As Jupyter saves it."""
    chance = random.Random(0)

    def cell(number):
        data = {"image/png": base64.b64encode(chance.randbytes(image_bytes)).decode()} if image_bytes else {}
        output = {"data": {**data, "text/plain": [str(number)]}, "metadata": {}, "output_type": "display_data"}
        source = [f"value = compute({number})\n", "show(value)"]
        head = {"cell_type": "code", "execution_count": number, "id": f"cell{number}", "metadata": {}}
        return {**head, "outputs": [output], "source": source}

    content = {"cells": [*map(cell, range(cells))], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(content, indent=1) + "\n"


def notebook(sizes=(10_000, 1000)):
    edit = {"action": "replace", "cell": "#cell500"}
    files = {f"{size}.ipynb": notebook_of(size) for size in sizes} | {"large.ipynb": notebook_of(1000, 35_800)}
    with new_daemon() as (daemon, top):
        agent = daemon.connect(write_tree(top / "workspace", files), "--agent", AGENT)
        times = {size: [] for size in sizes}
        for number in range(ROUNDS + 1):
            for size in sizes:
                times[size].append(milliseconds(agent, "Notebook", path=f"{size}.ipynb", source=f"{number}", **edit))
        insert = {"path": "large.ipynb", **edit, "action": "insert", "source": "1"}
        result, peak = peak_memory(daemon, agent, "Notebook", insert)
        assert result.status == "ok", result
    growth = {f"{size:,} cells:": statistics.median(times[size][1:]) for size in sizes}
    size = len(files["large.ipynb"]) / MIB
    return [
        Figure("A Notebook edit at ten times the cells (ms)", growth, at_most=12),
        Figure(f"Peak memory for an edit of a {size:.0f} MiB notebook (MiB)", {"": peak / MIB}, at_most=250),
    ]


ROWS = (notebook,)
