"""Finding columns by name, however their headers are spelt."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tail_dist.errors import InputError

SECONDS = {
    word: 1000.0**-power
    for power, spellings in enumerate(
        ("s sec secs seconds", "ms msec millis", "us μs usec micros", "ns nsec nanos")
    )
    for word in spellings.split()
}
"""In each unit that may end a time column's name."""


def numbered(headers: Sequence[str], stem: str) -> list[int]:
    """The columns stem_0, stem_1… in numerical order. A name may follow a colon."""
    by_number: dict[int, int] = {}
    for at, header in enumerate(headers):
        *first, number = words(bare(header)) or [""]
        if first == words(stem) and number.isdecimal():
            earlier = by_number.setdefault(int(number), at)
            if earlier != at:
                raise twice(headers, [earlier, at])
    numbers = sorted(by_number)
    for expected, found in enumerate(numbers, 0 if 0 in by_number else 1):
        if found != expected:
            raise InputError(f"It has the column {stem}_{found}, but no {stem}_{expected}.")
    return [by_number[number] for number in numbers]


def by_name(headers: Sequence[str], name: str) -> list[int]:
    """The column of this name, or else the one that differs only in case, spaces or marks."""
    found = [at for at, header in enumerate(headers) if header == name]
    if not found and words(name):
        found = [at for at, header in enumerate(headers) if words(header) == words(name)]
    if found[1:]:
        raise twice(headers, found)
    return found


def timed(headers: Sequence[str], name: str) -> list[int]:
    """The columns of this name, with or without a unit of time after it."""
    return [
        at
        for at, found in enumerate(map(words, headers))
        if words(name) == (found[:-1] if unit_of(headers[at]) else found)
    ]


def unit_of(header: str) -> float | None:
    """In seconds, the unit that ends a time column's name."""
    return SECONDS.get("".join(words(header)[-1:]))


def matching(headers: Sequence[str], pattern: str) -> list[int]:
    """In the file's order. But columns that differ only in their numbers count up: q2, q10."""
    expression = re.compile(".*".join(map(re.escape, _path(pattern).split("*"))))
    found = [at for at, header in enumerate(headers) if expression.fullmatch(_path(header))]
    families: dict[str, list[int]] = defaultdict(list)
    spellings: dict[str, int] = {}
    for at in found:
        families[re.sub(r"\d+", "0", even(bare(headers[at])))].append(at)
        if (earlier := spellings.setdefault(headers[at], at)) != at:
            raise twice(headers, [earlier, at])
    counted: dict[int, int] = {}
    for family in families.values():
        in_order = sorted(family, key=lambda at: natural_order(even(bare(headers[at]))))
        counted |= dict(zip(family, in_order, strict=True))
    return [counted[at] for at in found]


def natural_order(text: str) -> list[str | int]:
    """A sort key by which q10 comes after q9."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text))]


def bare(header: str) -> str:
    """Without a name after a colon, or a unit in brackets."""
    return re.sub(r":.*|[(\[]\s*[^\d\s].*", "", header, flags=re.DOTALL)


def words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", header.casefold())


def even(header: str) -> str:
    return re.sub(r"[\s_]+", "_", header.casefold())


def _path(header: str) -> str:
    """/imu/gyro and imu.gyro are one name."""
    return even(header).replace("/", ".").removeprefix(".")


def twice(headers: Sequence[str], found: list[int]) -> InputError:
    first, second = (f"{headers[at]!r} (column {at + 1})" for at in found[:2])
    return InputError(f"It has both {first} and {second}. Remove or rename one.")


def listing(headers: Sequence[str], kind: str = "columns") -> str:
    shown = ", ".join(repr(header[:60]) for header in headers[:20])
    return f"Its {kind} are {shown}{', …' * (len(headers) > 20)}."
