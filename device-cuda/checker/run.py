#!/usr/bin/env python3
"""Checks and times the CUDA device on this machine's GPU, in under 8 minutes.

`device-cuda/check build` puts this beside the programs that it starts. Its one optional
argument is a folder for the full log. It fails if a check does; a missed speed target
only shows in the table.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOG = (Path(sys.argv[1]) if len(sys.argv) > 1 else HERE) / "cuda-check.log"
TOOLKITS = [
    Path(folder)
    for folder in [os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda"]
    if folder
]
# Each stage's limit, in seconds.
OPENING, CHECKING, SANITIZING, TIMING = 20, 140, 100, 190
DTYPES = ["f32", "f64", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "bool"]
PARTS = [
    "behaviour",
    "no_pool",
    "context",
    "programs",
    "huge",
    "digits",
    "conformance-f32",
    "conformance-f64",
]
PARTS += [f"{suite}-{dtype}" for suite in ["kit", "trials"] for dtype in DTYPES]
PARTS += [f"cublas-{dtype}" for dtype in DTYPES[:4]]
# How often each elementwise workload passes over a matrix, counting reads and writes.
PASSES = {"add": 3, "add_transposed": 3, "copy_transposed": 2, "exp": 2, "tanh": 2}


def library_path() -> str:
    """The folders with NVRTC, cuBLAS and the driver: those named already, the toolkit's, pip's."""
    folders = [Path(it) for it in os.getenv("LD_LIBRARY_PATH", "").split(":") if it]
    folders += [toolkit / "lib64" for toolkit in TOOLKITS]
    for site in sys.path:
        folders += sorted(Path(site).glob("nvidia/*/lib"), reverse=True)
    folders.append(Path("/usr/local/nvidia/lib64"))
    return ":".join(str(folder) for folder in folders if folder.is_dir())


class Job:
    """A program that runs in the background."""

    def __init__(self, name: str, seconds: int, *command: str | Path) -> None:
        self.name, self.deadline = name, time.monotonic() + seconds
        self.output = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
        self.process = subprocess.Popen(
            command, stdout=self.output, stderr=self.output, start_new_session=True
        )

    def finish(self) -> tuple[bool, list[str]]:
        """Whether it passed, and its lines. After a failure the last ones are shown."""
        try:
            status = str(self.process.wait(max(0, self.deadline - time.monotonic())))
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            status = "out of time"
        with self.output, LOG.open("a") as log:
            self.output.seek(0)
            lines = self.output.read().decode(errors="replace").splitlines()
            print(f"== {self.name}: {status}", *lines[-1000:], sep="\n", file=log)
        if status != "0":
            shown = [line[:200] for line in lines if not line.startswith("pass")]
            print(f"{self.name} failed ({status}):", *shown[-12:], sep="\n  ", flush=True)
        return status == "0", lines


def check(parts: list[str], seconds: int) -> dict[str, str]:
    """Runs parts of the checker side by side. Those of one suite that pass share a line."""
    verdicts, passes = {}, Counter[str]()
    for job in [Job(part, seconds, HERE / "checker", "gpu", part) for part in parts]:
        passed, lines = job.finish()
        suite, _, dtype = job.name.partition("-")
        if not passed:
            verdicts[job.name] = "FAIL"
        elif dtype:
            passes[suite] += 1
            verdicts[suite] = f"pass: {passes[suite]} dtypes"
        else:
            verdicts[suite] = "pass: " + lines[-1].split("\t")[2]
    return verdicts


def sanitize() -> dict[str, str]:
    places = [os.getenv("PATH", ""), *(str(toolkit / "bin") for toolkit in TOOLKITS)]
    sanitizer = shutil.which("compute-sanitizer", path=":".join(places))
    if not sanitizer:
        return {"compute-sanitizer": "not run: it is not installed"}
    jobs = []
    for tool in ["memcheck", "racecheck", "synccheck", "initcheck"]:
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        # What our kernels read, cuBLAS may have written.
        if tool in ["racecheck", "synccheck"]:
            options += ["--kernel-name", "kns=demitasse"]
        jobs.append(Job(tool, SANITIZING, sanitizer, *options, HERE / "checker", "gpu", "sample"))
    verdicts = {}
    for job in jobs:
        passed, lines = job.finish()
        is_refused = any("Device not supported" in line for line in lines)
        failure = "not run: it refuses this machine" if is_refused else "FAIL"
        verdicts[job.name] = "pass" if passed else failure
    return verdicts


def nanoseconds_to_copy(floats: int) -> float:
    """What the driver's own copy takes, at the rate of one that no cache can hold."""
    import torch

    source, target = torch.ones(2, 2**28, device="cuda")
    times = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        for _ in range(10):
            target.copy_(source)
        torch.cuda.synchronize()
        times.append((time.perf_counter_ns() - start) / 10)
    print(f"\ncopy bandwidth: {2 * source.nbytes / min(times):.0f} GB/s, read and written")
    return min(times) * floats / source.numel()


def print_times(lines: list[str]) -> None:
    rows = [line.split("\t") for line in lines]
    times = {(row[0], row[1]): float(row[3]) for row in rows if len(row) == 4}
    has_peer = any(library == "pytorch" for _, library in times)
    copy = nanoseconds_to_copy(2**24) if has_peer else None
    print(f"\n{'workload':26}{'us':>10}{'PyTorch':>10}{'speed-up':>10}{'of copy':>9}  target")
    for (name, library), ours in times.items():
        if not library.startswith("demitasse"):
            continue
        theirs = times.get((name, "pytorch"))
        passes = PASSES.get(name.removesuffix("_16m")) if name.endswith("_16m") else None
        share = copy / 2 * passes / ours if copy and passes else None
        is_met = None
        if share:
            is_met = share >= 0.8
        elif theirs and name.startswith("step"):
            is_met = ours <= theirs
        elif theirs and name in ["matmul_1024", "matmul_4096"]:
            is_met = ours <= theirs * 1.05
        peer = f"{theirs / 1e3:10.1f}{theirs / ours:10.2f}" if theirs else " " * 20
        bandwidth = f"{share:9.0%}" if share else " " * 9
        verdict = {None: "", True: "met", False: "MISSED"}[is_met]
        label = name + library.removeprefix("demitasse").replace("-", ", ")
        print(f"{label:26}{ours / 1e3:10.1f}{peer}{bandwidth}  {verdict}".rstrip())


def main() -> int:
    start = time.monotonic()
    LOG.parent.mkdir(parents=True, exist_ok=True)
    LOG.write_text("")
    os.environ["LD_LIBRARY_PATH"] = library_path()
    os.environ["CONFORMANCE_CASES"] = str(HERE / "cases")

    verdicts = check(["open"], OPENING)
    if verdicts["open"] == "FAIL":
        return 1
    verdicts |= check(PARTS, CHECKING)
    verdicts |= sanitize()

    peer = ["--pytorch", sys.executable] if find_spec("torch") else []
    timed, lines = Job("times", TIMING, HERE / "bench", "--cuda", "--rounds", "3", *peer).finish()
    verdicts["timing"] = "FAIL" if not timed else "pass" if peer else "pass, with no PyTorch"
    print_times(lines)
    print()
    for name, verdict in verdicts.items():
        print(f"{name:22}{verdict}")
    print(f"\n{time.monotonic() - start:.0f} s; the log is {LOG}")
    return int(any(verdict.startswith("FAIL") for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
