"""Each kind of break, made in the released record, is caught, and growth is not."""

import tempfile
import unittest
from pathlib import Path

from released import RELEASED, c_breaks, lines, rust_breaks

RUST = set().union(*map(lines, RELEASED.glob("*.txt")))
HEADER = (RELEASED / "demitasse.h").read_text(encoding="utf-8")


class Rust(unittest.TestCase):
    def test_a_removal_is_a_break(self):
        line = "pub demitasse_core::device::Map::Square"
        self.assertEqual(list(rust_breaks(RUST, RUST - {line})), [f"gone or changed: {line}"])

    def test_a_first_private_field_is_a_break(self):
        line = "pub struct demitasse_alloc::Heap // no private field"
        self.assertEqual(list(rust_breaks(RUST, RUST - {line})), [f"gone or changed: {line}"])

    def test_a_lifetime_counts_only_if_the_method_uses_it(self):
        def breaks(old, new):
            released, current = ({f"pub fn demitasse_core::Tensor{it}"} for it in (old, new))
            return len(list(rust_breaks(released, current)))

        self.assertEqual(breaks("<'_>::f(&self)", "<'c>::f(&self)"), 0)
        self.assertEqual(breaks("<'_>::f(&self)", "<'static>::f(&self)"), 1)
        self.assertEqual(breaks("<'c>::f(&self) -> &'c u8", "<'c>::f(&self) -> &'_ u8"), 1)
        self.assertEqual(breaks("<'_>::f(&self, x: &'_ u8)", "<'c>::f(&self, x: &'c u8)"), 1)

    def test_growth_is_a_break_only_of_what_users_write_out_in_full(self):
        for line, breaks in [
            ("pub fn demitasse_core::Device::flush(&self) // required", 1),
            ("pub const demitasse_core::Device::LANES: usize // required", 1),
            ("pub type demitasse_formats::Sink::Error // required", 1),
            ("pub demitasse::dlpack::DLDevice::bus: i32", 1),
            ("pub demitasse_alloc::Heap::limit: usize", 1),
            ("pub const demitasse_core::Device::LANES: usize", 0),
            ("pub fn demitasse_core::Device::flush(&self)", 0),
            ("pub demitasse_core::DType::F8", 0),
            ("pub demitasse_nn::Linear::scale: f32", 0),
            ("pub demitasse_nn::Mode::depth: u8", 0),
            ("pub fn demitasse_core::Brandnew::run(&self) // required", 0),
        ]:
            with self.subTest(line):
                self.assertEqual(len(list(rust_breaks(RUST, RUST | {line}))), breaks)


class C(unittest.TestCase):
    def breaks(self, old, new):
        self.assertIn(old, HEADER)
        with tempfile.TemporaryDirectory() as folder:
            header = Path(folder, "demitasse.h")
            header.write_text(HEADER.replace(old, new), encoding="utf-8")
            return list(c_breaks(HEADER, header, ["cc"]))

    def test_changes_are_breaks(self):
        for old, new in [
            ("#define DMT_BUSY 5", "#define DMT_BUSY 50"),
            ("const char *dmt_version(void);", ""),
            ("typedef uint64_t dmt_handle;", "typedef int64_t dmt_handle;"),
            ("    int device;", "    unsigned device;"),
            ("size_t reserved[8];", "size_t more; size_t reserved[8];"),
        ]:
            with self.subTest(old):
                self.assertEqual(len(self.breaks(old, new)), 1)

    def test_growth_is_no_break(self):
        for old, new in [
            ("size_t reserved[8];", "size_t more; size_t reserved[7];"),
            ("#define DMT_NONE 0", "#define DMT_NONE 0\n#define DMT_MORE 1\nint dmt_more(void);"),
            ("#define DMT_VERSION_MINOR 1", "#define DMT_VERSION_MINOR 2"),
            ("/* No handle. */", "/* Stands for no handle; never issued. */"),
        ]:
            with self.subTest(old):
                self.assertEqual(self.breaks(old, new), [])


if __name__ == "__main__":
    unittest.main()
