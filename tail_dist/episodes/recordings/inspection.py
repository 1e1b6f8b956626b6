"""What a recording holds, and a draft of the config that reads it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tail_dist.episodes.recordings import clock
from tail_dist.episodes.recordings.columns import INSPECT, ColumnSettings, Selection
from tail_dist.episodes.recordings.formats import format_of
from tail_dist.episodes.recordings.guessing import groups, guess_columns, located
from tail_dist.episodes.recordings.joining import stream_times
from tail_dist.episodes.recordings.reading import files_by_folder, opened_streams, read_recording
from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.recordings.streams import time_column
from tail_dist.episodes.recordings.table import Stream, counted
from tail_dist.episodes.recordings.terms import Term
from tail_dist.errors import InputError

ADVICE = (
    "The terms are guessed from the names. Make them what your deploy code gives the policy:",
    "the same terms and joints in the same order. With `offset` and `scale`, a term gives",
    "(logged - offset) * scale. `--source robot.yaml` fills all of this in for a walking robot.",
    "For what was not logged, add {constant: [0.5, 0, 0]}, {clock: STEPS}, or the actions'",
    "term with `previous: true`.",
)
LOOP_ADVICE = (
    "The terms follow the robot's YAML, each as (logged - offset) * scale. Where your deploy code",
    "does something else, make them do that too.",
)
MOST_PARTS = 30
SHOWN = ("name", "column", "clock", "gravity", "joints", "items", "offset", "scale", "previous")


def inspection(paths: Sequence[str], loop: ColumnSettings | None = None) -> str:
    """YAML: the contents of the first folder's files as comments, and then the key `target`.

    `loop` has the terms of the robot's deploy loop, with kinds in place of columns.
    """
    files = next(iter(files_by_folder(paths).values()))
    tables = [file for file in files if format_of(file) != "Minari"]
    with opened_streams(tables, ColumnSettings()) as streams:
        contents = [line for stream in streams for line in _contents(stream)]
        if len({tuple(stream.headers) for stream in streams}) == 1:  # Runs of one kind.
            alone = guess_columns(streams[:1])
            streams = streams[:1] if alone.actions and alone.observations else streams
        guess = guess_columns(streams)
        advice: Sequence[str] = ADVICE
        # Without names, the log holds whole observations, which need no more.
        if loop is not None and any(term.name for term in guess.terms("observations")):
            guess, notes = located(loop, streams)
            advice = [*notes, *LOOP_ADVICE]
    config = ["target:", f"  recording: {_flow(paths[0] if len(paths) == 1 else paths)}"]
    try:
        outcome = _outcome("As it is", read_recording(paths))
        # It may load in an order that is only the file's.
        needs_columns = len(guess.terms("observations")) > 1 and bool(guess.actions)
    except InputError:
        if not tables:
            raise
        needs_columns = True
    if needs_columns:
        guess, outcome = _tried(paths, guess)
        outcome += ["", *advice]
        config += _columns(guess)
    comments = (f"# {_one_line(line)}".rstrip() for line in [*contents, *outcome])
    return "\n".join([*comments, *config]) + "\n"


def _contents(stream: Stream) -> Iterator[str]:
    yield ": ".join(filter(None, [stream.name or "/", stream.fault or _timing(stream)]))
    found = groups(stream)
    for group in found:
        parts = group.parts if group.members[1:] and "*" not in group.pattern[:-1] else []
        is_counted = all(part.strip("[]").isdecimal() for part in parts)
        listed = (
            "" if is_counted else ", ".join(parts[:MOST_PARTS] + ["…"] * (len(parts) > MOST_PARTS))
        )
        yield f"  {group.pattern:<32} {group.width:>4}  {listed}"
    grouped = {member for group in found for member in group.members}
    if rest := [header for header in stream.headers if header and header not in grouped]:
        yield f"  also: {', '.join(rest)}"
    yield ""


def _timing(stream: Stream) -> str | None:
    if (time := time_column(stream, ColumnSettings())) is not None:
        with suppress(InputError):
            times, unit = stream_times(
                stream.load(Selection(stream.headers, [], [], {"time": time}))
            )
            times = times * (unit or clock.likely_unit(times))
            rate = f" at {1 / clock.period_of(times):.3g} Hz" if np.ptp(times) else ""
            return f"{counted(len(times), 'row')}{rate} over {np.ptp(times):.1f} s"
    return None


def _tried(paths: Sequence[str], guess: ColumnSettings) -> tuple[ColumnSettings, list[str]]:
    """The draft, with the policy's rate if its actions are held, and what it gives."""
    if missing := [role for role in ("observations", "actions") if not getattr(guess, role)]:
        return guess, [f"The names do not tell the {' or the '.join(missing)}. List them below."]
    try:
        recording = read_recording(paths, guess)
        if recording.period and (rows := clock.rows_an_action(recording.episodes)) > 1:
            guess = replace(guess, rate=float(f"{1 / (rows * recording.period):.3g}"))
            recording = read_recording(paths, guess)
    except InputError as error:
        return guess, [f"This draft does not load yet. {str(error).removesuffix(INSPECT)}"]
    return guess, _outcome("With this draft", recording)


def _outcome(how: str, recording: Recording) -> list[str]:
    episodes, steps = counted(len(recording.episodes), "episode"), counted(recording.steps, "step")
    channels = counted(recording.observations.size, "channel")
    actions = counted(recording.episodes[0].actions[0].size, "action")
    return [
        f"{how}, it gives {episodes} and {steps}, with {channels} and {actions}.",
        *recording.notes,
    ]


def _columns(settings: ColumnSettings) -> Iterator[str]:
    yield "  columns:"
    if settings.rate:
        yield f"    rate: {settings.rate:g}"
    anchors: dict[str, Any] = {}

    def pair(key: str, value: Any) -> str:
        """The joints and the default pose come up again, and are written once."""
        if key in ("joints", "offset") and isinstance(value, tuple) and len(value) > 3:
            if key not in anchors:
                anchors[key] = value
                return f"{key}: &{key} {_flow(value)}"
            if anchors[key] == value:
                return f"{key}: *{key}"
        return f"{key}: {_flow(value)}"

    for role in ("observations", "actions"):
        yield f"    {role}:" + " []" * (not settings.terms(role))
        for term in settings.terms(role):
            # A dataclass keeps its defaults as the class's own attributes.
            keys = [key for key in SHOWN if getattr(term, key) != getattr(Term, key)]
            pairs = (pair(key, getattr(term, key)) for key in keys)
            yield f"      - {{{', '.join(pairs)}}}"


def _flow(value: Any) -> str:
    """YAML reads JSON, whose quotes keep any name text."""
    return _one_line(json.dumps(value, ensure_ascii=False))


def _one_line(text: str) -> str:
    return "".join(mark if mark.isprintable() else json.dumps(mark)[1:-1] for mark in text)
