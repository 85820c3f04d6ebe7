"""Every row that has a target for speed or memory, in one run.

uv run python -m benchmarks [--chart FILE] [ROW ...]
"""

import argparse
import inspect
from pathlib import Path

import uvloop

from benchmarks import compare, growth, guards, masking, peers, timeline, workers
from broker.load.chart import bar_chart

ROWS = {row.__name__: row for module in (compare, workers, growth, guards, masking, timeline) for row in module.ROWS}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"of: {', '.join(ROWS)}; all by default")
    parser.add_argument("--chart", type=Path, help="write a chart of the comparisons with other servers to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - ROWS.keys():
        parser.error(f"no row is called {', '.join(unknown)}")
    rows, charted = [ROWS[name] for name in options.names or ROWS], {}
    if not set(rows).isdisjoint(compare.ROWS):
        peers.install()
    for row in rows:
        figures = uvloop.run(row()) if inspect.iscoroutinefunction(row) else row()
        print(*figures, sep="\n", flush=True)
        charted |= {it.title: it.values for it in figures if it.has_target and row in compare.ROWS}
    if options.chart:
        options.chart.write_text(bar_chart(charted))


if __name__ == "__main__":
    main()
