"""Turns the bench's output into a Markdown table, and perhaps a chart.

Usage: report.py [--chart FILE.svg] OUTPUT.tsv...
"""

import argparse
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

# Nanoseconds by thread count, workload and library.
Times = dict[int, dict[str, dict[str, float]]]

PEERS = {"pytorch": "PyTorch", "candle": "candle", "burn": "burn"}
# A captured step is also held against a compiled one.
CAPTURED, CAPTURED_PEERS = "demitasse-captured", {**PEERS, "jax": "JAX"}
RUNTIMES = {"onnxruntime": "ONNX Runtime", "litert": "LiteRT"}
COLOURS = ["#8a5a2b", "#d9a566", "#5b7f95", "#a9c2d0"]


def read(paths: list[Path]) -> Times:
    times: Times = defaultdict(lambda: defaultdict(dict))
    for line in (line for path in paths for line in path.read_text().splitlines()):
        workload, library, threads, nanoseconds = line.split("\t")
        times[int(threads)][workload][library] = float(nanoseconds)
    return times


def ratio(row: dict[str, float], ours: str = "demitasse", peers: dict[str, str] = PEERS) -> float:
    """Our time over the best peer's."""
    times = [row[peer] for peer in peers if peer in row]
    if not times:
        raise SystemExit("no peer was timed: use --features peers, --pytorch or a runtime")
    return row[ours] / min(times)


def duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return ""
    unit = min(int(math.log10(max(nanoseconds, 1)) // 3), 3)
    value = nanoseconds / 1000**unit
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {['ns', 'µs', 'ms', 's'][unit]}"


def markdown(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(rows: dict[str, dict[str, float]], ours: str, peers: dict[str, str]) -> str:
    libraries = {"demitasse": "demitasse", ours: ours, **peers}
    lines = [
        ["workload", *libraries.values(), "ratio", "over the limit"],
        ["---"] + ["--:"] * (len(libraries) + 2),
    ]
    for workload, row in rows.items():
        times = [duration(row.get(library)) for library in libraries]
        limit = f"{row[ours] / row['limit']:.1f}×" if row.get("limit") else ""
        lines.append([f"`{workload}`", *times, f"{ratio(row, ours, peers):.2f}", limit])
    mean = statistics.geometric_mean(ratio(row, ours, peers) for row in rows.values())
    lines.append(["geometric mean", *[""] * len(libraries), f"**{mean:.2f}**", ""])
    return markdown(lines)


def is_model(row: dict[str, float]) -> bool:
    """An imported model is only timed as a captured program."""
    return "demitasse" not in row


def model_table(times: Times) -> str:
    lines = [["model", "threads", "demitasse", *RUNTIMES.values(), "ratio"], ["---"] + ["--:"] * 5]
    for threads, rows in sorted(times.items()):
        for model, row in rows.items():
            durations = [duration(row.get(library)) for library in [CAPTURED, *RUNTIMES]]
            lines.append(
                [f"`{model}`", str(threads), *durations, f"{ratio(row, CAPTURED, RUNTIMES):.2f}"]
            )
    return markdown(lines)


def only(times: Times, test: Callable[[dict[str, float]], bool]) -> Times:
    kept = {n: {name: row for name, row in rows.items() if test(row)} for n, rows in times.items()}
    return {threads: rows for threads, rows in kept.items() if rows}


def chart(times: Times) -> str:
    """A bar for each workload and thread count, against a line at the best peer's time."""
    workloads = list(next(iter(times.values())))
    left, top, bar = 150, 46, 9
    pitch = bar * len(times) + 6
    bottom = top + pitch * len(workloads)
    scale = 480 / max(1.1, *(ratio(row) for rows in times.values() for row in rows.values()))

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'

    def box(x: float, y: float, width: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{bar}" fill="{colour}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{bottom + 24}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            left,
            16,
            "Time of demitasse over the best peer's (shorter is better)",
            'font-weight="bold"',
        ),
        f'<path d="M{left + scale:.0f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="4"/>',
        text(left + scale, bottom + 14, "best peer", 'text-anchor="middle"'),
    ]
    for index, workload in enumerate(workloads):
        parts.append(text(left - 8, top + pitch * (index + 0.5) + 1, workload, 'text-anchor="end"'))
    for series, (threads, rows) in enumerate(sorted(times.items())):
        colour, x = COLOURS[series % len(COLOURS)], left + 100 * series
        parts += [
            box(x, 26, bar, colour),
            text(x + 14, 35, f"{threads} thread{'s' * (threads > 1)}"),
        ]
        for index, workload in enumerate(workloads):
            y, value = top + pitch * index + bar * series, ratio(rows[workload])
            parts.append(box(left, y, scale * value, colour))
            parts.append(text(left + scale * value + 4, y + 8, f"{value:.2f}", 'font-size="9"'))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("outputs", type=Path, nargs="+")
    arguments = parser.parse_args()
    everything = read(arguments.outputs)
    times = only(everything, lambda row: not is_model(row))
    for threads, rows in sorted(times.items()):
        title = f"### {threads} thread{'s' * (threads > 1)}"
        print(f"{title}\n\n{table(rows, 'demitasse', PEERS)}\n")
        if steps := {workload: row for workload, row in rows.items() if CAPTURED in row}:
            print(f"{title}, captured\n\n{table(steps, CAPTURED, CAPTURED_PEERS)}\n")
    if models := only(everything, is_model):
        print(f"### Imported models\n\n{model_table(models)}\n")
    if arguments.chart:
        if not times:
            raise SystemExit("the chart is of workloads, and only models were timed")
        arguments.chart.write_text(chart(times))


if __name__ == "__main__":
    main()
