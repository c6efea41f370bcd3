"""The real tools' side of the tests.

tools.py write DIR   has them write the fixtures
tools.py check DIR   has them read what `cargo test` wrote there
"""

import gzip
import os
import sys
from pathlib import Path
from typing import Any

import kaldi_native_io as knio
import kaldiio
import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "bool": np.bool_,
}
ODD_NAME = 'a "b"\\\n\x01é😀'
HARD_FLOATS = [0.1, -1e-30, 3.4e38, 1e16, 16777216.0, -0.0]


def sample(dtype, dims=(2, 3, 4)):
    """The same values as `sample` in the Rust tests."""
    values = (np.arange(np.prod(dims, dtype=int)) * 7 % 23 - 5).reshape(dims)
    kind = DTYPES[dtype]
    return (values / 4 if "f" in dtype else values).astype(kind)


def write_npy():
    for dtype in DTYPES:
        np.save(f"{dtype}.npy", sample(dtype))
    for dtype in ("f16", "f64", "i32"):
        big = sample(dtype).astype(np.dtype(DTYPES[dtype]).newbyteorder(">"))
        np.save(f"{dtype}_big_fortran.npy", np.asfortranarray(big))
    np.save("f32_fortran.npy", np.asfortranarray(sample("f32")))
    for version in (2, 3):
        with open(f"f32_v{version}.npy", "wb") as file:
            np.lib.format.write_array(file, sample("f32"), (version, 0))
    np.save("scalar.npy", sample("f32", ()))
    np.save("empty.npy", np.zeros((0, 3), np.float32))
    np.save("complex.npy", np.zeros(2, np.complex64))
    np.save("fields.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))


def write_numpy_as_users_do() -> None:
    arrays: dict[str, Any] = {"x": sample("f32"), "layer/é": sample("i64", (5,))}
    np.savez("plain.npz", **arrays, words=np.array(["one", "three"]))
    np.savez_compressed("compressed.npz", **arrays)
    for bits in (16, 32, 64):
        np.save(
            f"u{bits}.npy",
            np.array([0, 7, 2**bits - 1], f">u{bits // 8}" if bits == 32 else f"u{bits // 8}"),
        )
    np.save("dict.npy", np.array({"x": 1}))


def write_kaldi_as_recipes_do() -> None:
    for form, flags in (("binary", ""), ("text", ",t")):
        for name, writer, objects in (
            ("post", knio.PosteriorWriter, ([[(3, 1.0)], [(1, 0.5), (2, 0.5)]], [[(2, 1.0)], []])),
            ("lists", knio.Int32VectorVectorWriter, ([[4, 7], [5, 9]], [[1]])),
            ("pairs", knio.Int32PairVectorWriter, ([(4, 7), (5, 9)], [(1, 2), (3, 4)])),
            ("int", knio.Int32Writer, (0, 2, 0, -1)),
            ("float", knio.FloatWriter, (1.5, 2.0)),
            ("double", knio.DoubleWriter, (1.5, 2.0)),
        ):
            with writer(f"ark,scp{flags}:{name}_{form}.ark,{name}_{form}.scp") as out:
                for number, value in enumerate(objects, 1):
                    out.write(f"u{number}", value)
    kaldiio.save_ark("kaldiio_integers.ark", {"u1": np.array([3, 2**24 + 1], np.int32)}, text=True)
    Path("iv_binary.ark.gz").write_bytes(gzip.compress(Path("iv_binary.ark").read_bytes(), mtime=0))


def write_safetensors():
    tensors = {dtype: sample(dtype) for dtype in DTYPES}
    tensors |= {
        ODD_NAME: np.array(sample("f32", ())),
        "empty": np.zeros((0, 3), np.float32),
        "u16": np.ones(2, np.uint16),
        "deep": np.ones((1,) * 7, np.float32),
    }
    safetensors.numpy.save_file(tensors, "all.safetensors", {"note": ODD_NAME})


def write_kaldi():
    matrix, vector = (4, 3), (5,)
    for form, flags in (("binary", ""), ("text", ",t")):
        for name, writer, values in (
            ("fm", knio.FloatMatrixWriter, sample("f32", matrix)),
            ("dm", knio.DoubleMatrixWriter, sample("f64", matrix)),
            ("fv", knio.FloatVectorWriter, sample("f32", vector)),
            ("dv", knio.DoubleVectorWriter, sample("f64", vector)),
            ("iv", knio.Int32VectorWriter, sample("i32", vector)),
        ):
            with writer(f"ark,scp{flags}:{name}_{form}.ark,{name}_{form}.scp") as out:
                for key, array in (
                    ("a", values),
                    ("empty", values[:0]),
                    ("b", values[:1]),
                ):
                    array = array.reshape((0,) * array.ndim) if key == "empty" else array
                    out.write(key, array.tolist() if name == "iv" else array)
        mixed = {
            "fm": sample("f32", matrix),
            "dv": sample("f64", vector),
            "iv": sample("i32", vector),
        }
        kaldiio.save_ark(f"kaldiio_{form}.ark", mixed, text=form == "text")

    noise = np.random.default_rng(0).normal(3, 10, (40, 5)).astype(np.float32)
    with knio.CompressedMatrixWriter("ark,scp:compressed.ark,compressed.scp") as out:
        out.write("cm", noise, knio.CompressionMethod.kSpeechFeature)
        out.write("cm2", noise, knio.CompressionMethod.kTwoByteAuto)
        out.write("cm3", noise, knio.CompressionMethod.kOneByteAuto)
    # Kaldi's own reading of whole matrices, and of ranges of each kind of matrix.
    lines = Path("compressed.scp").read_text().splitlines()
    places = [line.split()[1] for line in lines] + ["fm_binary.ark:2", "fm_text.ark:2"]
    ranges = ["", "[1:2]", "[3:3]", "[0:3,1:2]", "[:,2:2]", "[2:2,1:2]"]
    cases = [place + suffix for place in places for suffix in ranges] + ["fm_binary.ark:2[2:6]"]
    Path("ranges.scp").write_text("".join(f"k{i} {case}\n" for i, case in enumerate(cases)))
    with knio.SequentialFloatMatrixReader("scp:ranges.scp") as reader:
        expected = {key: value.copy() for key, value in reader}
    assert len(expected) == len(cases)
    safetensors.numpy.save_file(expected, "ranges.safetensors")


def same(found, expected):
    found = np.asarray(found)
    assert found.dtype.newbyteorder("=") == expected.dtype, (
        found.dtype,
        expected.dtype,
    )
    assert found.shape == expected.shape, (found.shape, expected.shape)
    assert found.astype(expected.dtype).tobytes() == expected.tobytes(), (
        found,
        expected,
    )


def view(dtype, dims=(2, 3, 4)):
    """The same view as `view` in the Rust tests."""
    return sample(dtype, dims).T[::-1]


def check_npy():
    for dtype, kind in DTYPES.items():
        for version in (1, 2, 3):
            for order in ("little",) if dtype == "bf16" else ("little", "big"):
                for layout in "CF":
                    found = np.load(f"{dtype}_{version}_{order}_{layout}.npy")
                    assert found.flags[layout]
                    same(found.view(kind) if dtype == "bf16" else found, view(dtype))
    same(np.load("scalar.npy"), sample("f32", ()))
    same(np.load("vector.npy"), sample("i32", (5,)))


def check_npz() -> None:
    for name in ("plain.npz", "compressed.npz"):
        with np.load(name) as file:
            assert file.files == ["dense/kernel:0", "é", *DTYPES], file.files
            for dtype, kind in DTYPES.items():
                same(file[dtype].view(kind), view(dtype))


def check_safetensors():
    with safetensors.safe_open("all.safetensors", "numpy") as file:
        assert file.metadata() == {"note": ODD_NAME, "format": "pt"}
        assert set(file.keys()) == {*DTYPES, ODD_NAME}
        for dtype in DTYPES:
            same(file.get_tensor(dtype), view(dtype))
        same(file.get_tensor(ODD_NAME), sample("f32", ()))


def check_kaldi():
    for form in ("binary", "text"):
        for name, reader, expected in (
            ("fm", knio.SequentialFloatMatrixReader, view("f32", (4, 3))),
            ("dm", knio.SequentialDoubleMatrixReader, view("f64", (4, 3))),
            ("fv", knio.SequentialFloatVectorReader, view("f32", (5,))),
            ("dv", knio.SequentialDoubleVectorReader, view("f64", (5,))),
            ("iv", knio.SequentialInt32VectorReader, view("i32", (5,))),
            ("hard", knio.SequentialFloatMatrixReader, np.float32([HARD_FLOATS])),
        ):
            ark, scp = f"{name}_{form}.ark", f"{name}_{form}.scp"
            readings = [
                list(kaldiio.load_ark(ark)),
                list(kaldiio.load_scp(scp).items()),
            ]
            for specifier in (f"ark:{ark}", f"scp:{scp}"):
                with reader(specifier) as entries:
                    readings.append([(key, np.array(value)) for key, value in entries])
            for reading in readings:
                assert [key for key, _ in reading] == ["a", "b"], (ark, reading)
                for _, found in reading:
                    # Text has no dtype, and a list of integers has no width.
                    is_typed = form == "binary" and name != "iv"
                    same(found if is_typed else found.astype(expected.dtype), expected)


if __name__ == "__main__":
    command, folder = sys.argv[1:]
    os.chdir(folder)
    steps = {
        "write": (
            write_npy,
            write_numpy_as_users_do,
            write_safetensors,
            write_kaldi,
            write_kaldi_as_recipes_do,
        ),
        "check": (check_npy, check_npz, check_safetensors, check_kaldi),
    }
    for step in steps[command]:
        step()
        print(step.__name__, "done")
