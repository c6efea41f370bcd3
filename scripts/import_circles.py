#!/usr/bin/env python3
"""Fails if some files of a crate import one another in a circle.

usage: import_circles.py SRC, where SRC is the folder of the crate's lib.rs or main.rs

An import leads to the file that defines the name, through any re-exports. A re-export is no import.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]


def without_comments_and_tests(source: str) -> str:
    source = re.sub(r"//.*", "", source)
    return re.sub(
        r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", "", source, flags=re.MULTILINE | re.DOTALL
    )


def flatten(tree: str) -> Iterator[tuple[Name, str]]:
    """Each path of a `use` tree, such as `a::{b, c as d}`, with the name that it binds."""
    path: list[str] = []
    prefixes: list[list[str]] = [[]]
    for token in [*re.findall(r"\w+ as \w+|[\w*]+|[{},]", tree), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = []
        elif token in ",}":
            if path:
                *parents, last = prefixes[-1] + path
                last, _, alias = last.partition(" as ")
                whole = (*parents,) if last == "self" else (*parents, last)
                yield whole, alias or whole[-1]
            path = []
            if token == "}":
                prefixes.pop()
        else:
            path.append(token)


class Crate:
    def __init__(self, root: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.bindings: dict[Name, dict[str, Name]] = {}
        self.imports: dict[Name, list[Name]] = {}
        for file in sorted(root.rglob("*.rs")):
            parts = file.relative_to(root).with_suffix("").parts
            self.read(parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts, file)

    def read(self, module: Name, file: Path) -> None:
        source = without_comments_and_tests(file.read_text())
        self.files[module], self.bindings[module], self.imports[module] = file, {}, []
        # For a module that is written inside this file, `super` is the file itself.
        source = re.sub(r"(mod \$?\w+ \{\s*)use super::\*;", r"\1", source)
        uses = r"(?m)^( *)(pub(?:\([^)]*\))? )?use ([^;]*);"
        for indent, is_public, tree in re.findall(uses, source):
            for path, name in flatten(tree):
                # An indented `use` binds its names in an inner scope, and not in the file's.
                if not indent:
                    self.bindings[module][name] = path
                if not is_public:
                    self.imports[module].append(path)
        for path in re.findall(
            r"\b(?:crate|super)(?:::\w+)+", re.sub(uses + r"|pub\(in .*?\)", "", source)
        ):
            self.imports[module].append(tuple(path.split("::")))

    def definer(self, module: Name, path: Name) -> Name:
        """The module that defines what `path` names in `module`. A path to another crate stays in `module`."""
        for step in path:
            bound = self.bindings[module].get(step)
            if step == "crate":
                module = ()
            elif step == "super":
                module = module[:-1]
            elif (*module, step) in self.files:
                module = (*module, step)
            elif bound and bound[0] != step:
                return self.definer(module, bound)
            elif step != "self":
                break
        return module

    def graph(self) -> dict[Path, set[Path]]:
        return {
            file: {self.files[self.definer(module, path)] for path in self.imports[module]} - {file}
            for module, file in self.files.items()
        }


def main() -> None:
    if len(sys.argv) != 2 or not any(
        (Path(sys.argv[1]) / root).is_file() for root in ["lib.rs", "main.rs"]
    ):
        sys.exit(__doc__)
    try:
        graphlib.TopologicalSorter(Crate(Path(sys.argv[1])).graph()).prepare()
    except graphlib.CycleError as error:
        sys.exit(
            "each of these files imports the next:\n"
            + "\n".join(f"  {file}" for file in error.args[1][::-1])
        )


if __name__ == "__main__":
    main()
