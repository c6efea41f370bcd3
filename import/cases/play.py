"""Plays cases through the command-line tool. It fails unless every one is right.

Usage: play.py [--at-least N] FOLDER COMMAND..., as in `play.py models demitasse run`. With
--at-least, N must be right and the rest may be refused. Needs numpy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np


def difference(got: np.ndarray, want: np.ndarray, tolerance: dict[str, float]) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    if want.dtype.kind == "f":
        far = ~np.isclose(got, want, tolerance["float"], tolerance["float"], equal_nan=True)
    else:
        far = abs(got.astype(np.int64) - want) > tolerance["integer"]
    return f"{far.sum()} of {far.size} values differ" if far.any() else None


def numbered(folder: Path, kind: str) -> list[Path]:
    return [folder / f"{kind}_{i}.npy" for i in range(len(list(folder.glob(f"{kind}_*.npy"))))]


def play(case: Path, command: list[str]) -> tuple[str, str]:
    """The verdict, and its reason."""
    facts = json.loads((case / "case.json").read_text())
    if not (samples := sorted(case.glob("[0-9]*"))):
        return "wrong", "the case has no samples"
    for sample in samples:
        with tempfile.TemporaryDirectory() as out:
            files = [case / facts["model"], *numbered(sample, "input")]
            call = [*command, *map(str, files), "--out", out]
            done = subprocess.run(call, capture_output=True, text=True, timeout=600, check=False)
            if done.returncode:
                return "refused" if done.returncode == 1 else "crashed", done.stderr.strip()
            written, expected = numbered(Path(out), "output"), numbered(sample, "output")
            if len(written) != len(expected):
                return "wrong", f"{len(written)} outputs, not {len(expected)}"
            for got, want in zip(written, expected):
                if why := difference(np.load(got), np.load(want), facts["tolerance"]):
                    return "wrong", f"{sample.name}/{want.name}: {why}"
    return "right", ""


def main() -> bool:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--at-least", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    allowed = {"right", "refused"} if options.at_least else {"right"}
    counts = Counter(right=0, refused=0, wrong=0, crashed=0)
    for facts in sorted(options.folder.glob("**/case.json")):
        verdict, why = play(facts.parent, options.command)
        counts[verdict] += 1
        if verdict not in allowed:
            print(f"{facts.parent}: {verdict}: {why}")
    print(f"{options.folder}:", ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    return set(+counts) <= allowed and counts["right"] >= (options.at_least or 1)


if __name__ == "__main__":
    sys.exit(not main())
