"""Turns one speaker's recordings into what the board's microphone hears.

Usage: prepare.py DIR SPEAKER OUT

DIR holds the Free Spoken Digit Dataset, as WAV files or as recordings.tar.gz. Takes 0 to 4 go to
OUT/train.pcm, and the others to OUT/test.pcm. A clip is its digit and then a second of sound, as i16.
"""

import io
import math
import sys
import tarfile
import wave
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

RATE = 16000
# The sample that stands for 1. Noise can take a peak past that.
UNIT = 1 << 14


def recordings(folder: Path, speaker: str) -> dict[str, bytes]:
    """Each file of this speaker, by its name without the suffix."""
    pattern, archive = f"[0-9]_{speaker}_*.wav", folder / "recordings.tar.gz"
    found = {path.stem: path.read_bytes() for path in folder.rglob(pattern)}
    if not found and archive.is_file():
        with tarfile.open(archive) as files:
            for member in files:
                path = Path(member.name)
                if fnmatch(path.name, pattern) and (file := files.extractfile(member)):
                    found[path.stem] = file.read()
    return found


def resampled(samples: np.ndarray, rate: int) -> np.ndarray:
    """As SciPy's resample_poly, but for a constant factor."""
    up, down = RATE // math.gcd(RATE, rate), rate // math.gcd(RATE, rate)
    period = max(up, down)
    half = 10 * period
    taps = np.sinc(np.arange(-half, half + 1) / period) * np.kaiser(2 * half + 1, 5)
    spread = np.zeros(len(samples) * up)
    spread[::up] = samples
    return np.convolve(spread, taps)[half : half + len(spread) : down]


def heard(recording: bytes) -> np.ndarray:
    """The word at full level, centred in one second of faint noise."""
    with wave.open(io.BytesIO(recording)) as clip:
        if (clip.getnchannels(), clip.getsampwidth()) != (1, 2):
            sys.exit("a recording does not have one channel of 16 bits")
        samples = np.frombuffer(clip.readframes(-1), "<i2")
        word = resampled(samples, clip.getframerate())[:RATE]
    spare = RATE - len(word)
    second = np.pad(word / (np.abs(word).max() or 1), (spare // 2, spare - spare // 2))
    return np.round((second + np.random.default_rng(0).normal(0, 1e-3, RATE)) * UNIT)


def main(folder: str, speaker: str, out: str) -> None:
    parts: dict[str, list[bytes]] = {"train": [], "test": []}
    for name, recording in sorted(recordings(Path(folder), speaker).items()):
        digit, _, take = name.split("_")
        clip = np.append(int(digit), heard(recording)).astype("<i2")
        parts["train" if int(take) < 5 else "test"].append(clip.tobytes())
    if not all(parts.values()):
        sys.exit(f"{folder} lacks takes 0 to 4 of {speaker}, or later ones: see docs/keywords.md")
    Path(out).mkdir(parents=True, exist_ok=True)
    for part, clips in parts.items():
        Path(out, f"{part}.pcm").write_bytes(b"".join(clips))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
