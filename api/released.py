#!/usr/bin/env python3
"""Fails if an interface breaks a promise that api/released records.

api/released.py rust FOLDER    the listings that scripts/public-api wrote there
api/released.py c HEADER CC... the header, with its layouts by each of those compilers
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

RELEASED = Path(__file__).parent / "released"

# An enum or trait that users may have matched or implemented in full.
CLOSED = re.compile(r"(?:#\[repr\([^]]*\] )?pub (?:unsafe )?(?:enum|trait) ([\w:]+\w)")
# A struct that users may have written out in full.
LITERAL = re.compile(r".*pub struct ([\w:]+\w).* // no private field$")
FIELD_OR_VARIANT = re.compile(r"(?:#\[\w+\] )?pub ([\w:]+)::\w+")
REQUIRED = re.compile(r"pub (?:unsafe )?(?:fn|const|type) ([\w:]+)::\w+.* // required$")
METHOD_OF_GENERIC = re.compile(r"(pub (?:\w+ )*fn [\w:]+)(<[^<>]*>)(::.*)")
LIFETIME = re.compile(r"'\w+")
STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;", re.DOTALL)


def owner(line: str) -> str | None:
    """The type or trait of which the line is a field, a variant or a required item."""
    member = FIELD_OR_VARIANT.match(line) or REQUIRED.match(line)
    return member[1] if member else None


def without_idle_lifetimes(line: str) -> str:
    """Writes `Tensor<'c>::f(&self)` as `Tensor<'_>::f(&self)`, which differs only by its `impl`."""
    method = METHOD_OF_GENERIC.match(line)
    if not method:
        return line
    start, generics, rest = method.groups()
    kept = {"'static", *LIFETIME.findall(rest)}
    return start + LIFETIME.sub(lambda name: name[0] if name[0] in kept else "'_", generics) + rest


def rust_breaks(released: set[str], current: set[str]) -> Iterator[str]:
    released, current = (set(map(without_idle_lifetimes, each)) for each in (released, current))
    for line in sorted(released - current):
        yield f"gone or changed: {line}"
    closed = {item[1] for line in released if (item := CLOSED.match(line) or LITERAL.match(line))}
    for line in sorted(current - released):
        if owner(line) in closed:
            yield f"added to {owner(line)}, which users may have written out in full: {line}"


def statements(code: str) -> list[str]:
    return [" ".join(statement.split()) for statement in code.split(";") if statement.strip()]


def parse_header(header: str) -> tuple[set[str], dict[str, list[str]]]:
    """The constants and declarations, and each struct's fields."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    constants = re.findall(r"^#define (?!DMT_VERSION).*\S", code, flags=re.MULTILINE)
    code = re.sub(r'^(#.*|extern "C" \{|\})$', "", code, flags=re.MULTILINE)
    structs = {name: statements(fields) for name, fields in STRUCT.findall(code)}
    return {*constants, *statements(STRUCT.sub("", code))}, structs


def c_breaks(released: str, header: Path, compilers: list[str]) -> Iterator[str]:
    old_items, old_structs = parse_header(released)
    items, structs = parse_header(header.read_text(encoding="utf-8"))
    for item in sorted(old_items - items):
        yield f"gone or changed: {item}"
    for name, old_fields in old_structs.items():
        # New fields may take the place of `reserved`, if the size stays.
        kept = [field for field in old_fields if " reserved[" not in field]
        fields = structs.get(name, [])
        if (fields if kept == old_fields else fields[: len(kept)]) != kept:
            yield f"the fields of {name} have changed"
            continue
        program = f"""struct released {{ {"; ".join(old_fields)}; }};
            _Static_assert(sizeof(struct released) == sizeof({name}), "size");
            _Static_assert(_Alignof(struct released) == _Alignof({name}), "alignment");"""
        for compiler in compilers:
            command = [compiler, "-ffreestanding", "-fsyntax-only", "-include", str(header)]
            compiled = subprocess.run(
                [*command, "-xc", "-"], input=program, text=True, capture_output=True, check=False
            )
            if compiled.returncode:
                yield f"the layout of {name} has changed, by {compiler}:\n{compiled.stderr}"


def lines(listing: Path) -> set[str]:
    return set(listing.read_text(encoding="utf-8").splitlines()) if listing.exists() else set()


def main() -> None:
    match sys.argv[1:]:
        case ["rust", folder]:
            breaks = [
                line
                for listing in sorted(RELEASED.glob("*.txt"))
                for line in rust_breaks(lines(listing), lines(Path(folder, listing.name)))
            ]
        case ["c", header, *compilers] if compilers:
            released = (RELEASED / "demitasse.h").read_text(encoding="utf-8")
            breaks = list(c_breaks(released, Path(header), compilers))
        case _:
            sys.exit(__doc__)
    if breaks:
        sys.exit("\n".join([*breaks, "That breaks programs written against the release."]))


if __name__ == "__main__":
    main()
