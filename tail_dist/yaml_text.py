"""YAML as people type it."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from tail_dist.errors import InputError

TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-3 as text, 010 as 8, 1:30 as 90 and a folder named 2026-01-31 as a date.
NUMBERS = {
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.inf|\.nan",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would read as a number."""


_Loader.yaml_implicit_resolvers = {
    first: [each for each in resolvers if each[0].removeprefix(TAG) not in (*NUMBERS, "timestamp")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern in NUMBERS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            TAG + _kind, re.compile(f"({_pattern})$"), list("-+.0123456789")
        )
_Loader.add_constructor(TAG + "int", lambda _, node: int(node.value.replace("_", "")))


class _DumpLoader(_Loader):
    """Reads a dump's Python objects, such as `!!python/tuple`, as the plain data that they hold."""

    def plain(self, _tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return self.construct_mapping(node, True) if isinstance(node, yaml.MappingNode) else None


_DumpLoader.add_multi_constructor(TAG + "python/", _DumpLoader.plain)


def read_yaml(path: Path, python_tags: bool = False) -> dict[str, Any]:
    """A file of `key: value` lines. `python_tags` admits one that a program dumped."""
    try:
        data = parse_yaml(path.read_bytes(), str(path), python_tags)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} is empty, or does not hold `key: value` lines.")
    return data


def parse_yaml(text: str | bytes, origin: str, python_tags: bool = False) -> Any:
    try:
        return yaml.load(text, _DumpLoader if python_tags else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        content, hint = text.encode() if isinstance(text, str) else text, ""
        if "\xa0".encode() in content:
            hint = " It has a no-break space, as text from a web page may."
        elif b"${" in content and str(error.problem).endswith("got '{'"):
            hint = ' Between {braces} or [brackets], a variable needs quotes: "${NAME}".'
        raise InputError(f"{origin}{line}: {error.problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{origin} is not UTF-8 text: see position {error.position}.") from error


def to_yaml(data: Any, compact: bool = False) -> str:
    """`compact` puts each innermost list or group in brackets."""
    style = None if compact else False
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style
    )
