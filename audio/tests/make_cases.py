"""Writes cases.json: what kaldi-native-fbank and TensorFlow compute from a synthetic signal.

pip install numpy kaldi-native-fbank tensorflow-cpu && python audio/tests/make_cases.py
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import kaldi_native_fbank as knf
import numpy as np
import tensorflow as tf

Changes = dict[str, Any]

# Each case is a preset, a sample rate, a number of samples, and the options that differ.
CASES: list[tuple[str, int, int, Changes]] = [
    ("kaldi_fbank", 16000, 2400, {}),
    ("kaldi_fbank", 2000, 150, {"num_bins": 8}),
    ("kaldi_fbank", 4000, 250, {"num_bins": 12, "window": "sine", "low_freq": 0}),
    ("kaldi_fbank", 8000, 600, {"num_bins": 24, "frame_length": 256, "frame_shift": 160}),
    ("kaldi_fbank", 44100, 2100, {"num_bins": 40, "window": "blackman"}),
    ("kaldi_fbank", 48000, 2200, {"window": "hann", "preemph_coeff": 0.9}),
    # As neural recognisers, speaker models and sound classifiers often set them.
    ("kaldi_fbank", 16000, 900, {"num_bins": 80, "snip_edges": False, "high_freq": -400}),
    ("kaldi_fbank", 16000, 600, {"num_bins": 80, "window": "hamming"}),
    ("kaldi_fbank", 16000, 600, {"num_bins": 64, "window": "hanning", "htk_compat": True}),
    # Odd lengths and shifts, streams shorter than a frame, and gaps between frames.
    ("kaldi_fbank", 22050, 770, {"snip_edges": False}),
    ("kaldi_fbank", 8000, 203, {"snip_edges": False, "frame_length": 201, "frame_shift": 81}),
    ("kaldi_fbank", 8000, 202, {"snip_edges": False, "frame_length": 201, "frame_shift": 81}),
    ("kaldi_fbank", 16000, 90, {"snip_edges": False}),
    ("kaldi_fbank", 8000, 790, {"snip_edges": False, "frame_shift": 320}),
    ("kaldi_fbank", 8000, 900, {"frame_shift": 320}),
    ("kaldi_fbank", 8000, 400, {"window": "rectangular", "remove_dc_offset": False}),
    ("kaldi_fbank", 8000, 400, {"use_power": False, "preemph_coeff": 0, "high_freq": 3400}),
    ("kaldi_fbank", 8000, 400, {"use_log_fbank": False}),
    ("kaldi_fbank", 8000, 400, {"use_energy": True, "scale": 2**-15}),
    ("kaldi_fbank", 8000, 400, {"use_energy": True, "raw_energy": False, "htk_compat": True}),
    ("kaldi_mfcc", 16000, 2400, {}),
    # Kaldi's "hires" features.
    (
        "kaldi_mfcc",
        16000,
        800,
        {"num_bins": 40, "num_ceps": 40, "high_freq": -400, "use_energy": False},
    ),
    ("kaldi_mfcc", 8000, 2400, {"energy_floor": 1, "frame_shift": 200, "cepstral_lifter": 0}),
    ("kaldi_mfcc", 8000, 400, {"htk_compat": True, "snip_edges": False}),
    ("kaldi_mfcc", 8000, 400, {"htk_compat": True, "use_energy": False}),
    ("tensorflow_mfcc", 16000, 2400, {"scale": 2**-15}),
    ("tensorflow_mfcc", 44100, 2400, {"scale": 2**-15}),
    ("tensorflow_mfcc", 8000, 700, {"num_ceps": 13, "use_power": True}),
    # So many filters that some lie between two lines of the spectrum, which Kaldi refuses.
    ("tensorflow_mfcc", 8000, 240, {"num_bins": 128, "num_ceps": 0}),
    (
        "tensorflow_mfcc",
        16000,
        800,
        {"frame_length": 400, "frame_shift": 160, "num_bins": 64, "num_ceps": 0}
        | {"low_freq": 125, "high_freq": 7500, "log_offset": 1e-3, "scale": 2**-15},
    ),
]


def signal() -> np.ndarray:
    """A chirp, a tone and noise above an offset, with digital silence for the floors to act on."""
    time = np.arange(2400)
    sound = 6000 * np.sin(0.02 * time + 4e-4 * time**2) + 2000 * np.sin(0.7 * time) + 300
    sound += np.random.default_rng(0).normal(0, 500, len(time))
    sound[1250:1800] = 0
    return sound.round()


def kaldi(is_mfcc: bool, rate: int, samples: np.ndarray, changes: Changes) -> np.ndarray:
    options = knf.MfccOptions() if is_mfcc else knf.FbankOptions()
    framing = options.frame_opts
    framing.samp_freq, framing.dither = rate, 0
    for name, value in changes.items():
        if name in ("frame_length", "frame_shift"):
            setattr(framing, f"{name}_ms", (value + 0.5) * 1000 / rate)
        elif name == "window":
            framing.window_type = value
        elif name != "scale":
            (owner,) = (it for it in (options, framing, options.mel_opts) if hasattr(it, name))
            setattr(owner, name, value)
    stream = knf.OnlineMfcc(options) if is_mfcc else knf.OnlineFbank(options)
    stream.accept_waveform(rate, samples.tolist())
    stream.input_finished()
    return np.array([stream.get_frame(i) for i in range(stream.num_frames_ready)])


def tensorflow(rate: int, samples: np.ndarray, changes: Changes) -> np.ndarray:
    get = changes.get
    length, shift = get("frame_length", rate * 30 // 1000), get("frame_shift", rate // 50)
    spectrum = tf.abs(tf.signal.stft(samples, length, shift)) ** (2 if get("use_power") else 1)
    limits = get("low_freq", 20), get("high_freq", 4000)
    weights = tf.signal.linear_to_mel_weight_matrix(
        get("num_bins", 40), spectrum.shape[-1], rate, *limits, dtype=tf.float64
    )
    bins = tf.math.log(spectrum @ weights + get("log_offset", 1e-6))
    num_ceps = get("num_ceps", 10)
    return np.array(
        tf.signal.mfccs_from_log_mel_spectrograms(bins)[:, :num_ceps] if num_ceps else bins
    )


def case(preset: str, rate: int, count: int, changes: Changes) -> dict[str, Any]:
    samples = signal()[:count] * changes.get("scale", 1)
    if preset == "tensorflow_mfcc":
        frames = tensorflow(rate, samples, changes)
    else:
        frames = kaldi(preset == "kaldi_mfcc", rate, samples, changes)
    rounded = [[float(f"{value:.7g}") for value in frame] for frame in frames]
    return dict(preset=preset, sample_rate=rate, samples=count, changes=changes, frames=rounded)


def main() -> None:
    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    oracles = compact({name: version(name) for name in ("kaldi-native-fbank", "tensorflow-cpu")})
    samples = compact(signal().astype(int).tolist())
    cases = ",\n".join(compact(case(*arguments)) for arguments in CASES)
    text = f'{{"oracles":{oracles},\n"signal":{samples},\n"cases":[\n{cases}\n]}}\n'
    Path(__file__).with_name("cases.json").write_text(text)


if __name__ == "__main__":
    main()
