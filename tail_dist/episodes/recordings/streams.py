"""One run from several streams: which of their columns hold what, and on which clock."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tail_dist.episodes.recordings import clock
from tail_dist.episodes.recordings.columns import (
    INSPECT,
    USUAL_NAMES,
    ColumnSettings,
    MissingColumns,
    Part,
    Selection,
    channel_parts,
    find_role,
    find_roles,
    term_columns,
    with_parts,
)
from tail_dist.episodes.recordings.guessing import arm_columns
from tail_dist.episodes.recordings.headers import listing, words
from tail_dist.episodes.recordings.joining import Samples, joined_recording, stream_times, unwound
from tail_dist.episodes.recordings.messages import STAMP
from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.recordings.table import Stream, Table
from tail_dist.episodes.recordings.terms import Term
from tail_dist.errors import InputError

ONE_CLOCK = 0.1
"""Topics' own stamps are used if all have them, and lag the bag's clock alike to these seconds."""
UNLIKE_UNITS = 200
"""Streams whose durations differ by this factor, and whose periods follow, have unlike units."""


def read_streams(streams: Sequence[Stream], settings: ColumnSettings, kind: str) -> Recording:
    """`kind` is what the user calls the streams: files, topics or groups."""
    notes = []
    try:
        selection = _select(streams, settings, kind)
    except MissingColumns:
        if settings.observations or settings.actions or not (arm := arm_columns(streams)):
            raise
        selection = _select(
            streams, replace(settings, observations=arm.observations, actions=arm.actions), kind
        )
        seen, sent = (
            " and ".join(str(term.column) for term in arm.terms(role))
            for role in ("observations", "actions")
        )
        notes.append(f"Took {seen} for the observations, and {sent} for the actions.")

    places = [(stream, at) for stream in streams for at in range(len(stream.headers))]
    lead = places[selection.actions[0]][0]
    used = dict.fromkeys([lead, *(places[at][0] for at in selection.positions)])
    lags = np.array([stream.stamp_lag for stream in used], dtype=float)
    if settings.time == "time" and np.ptp(lags) < ONE_CLOCK:
        settings = replace(settings, time=STAMP)
    tables = {}
    for stream in used:
        wanted = [
            [places[at][1] for at in each if places[at][0] is stream]
            for each in (selection.observations, selection.actions)
        ]
        tables[stream] = _load(stream, wanted[0], wanted[1], settings, stream is lead)
    times = _on_one_clock(tables)
    samples = {
        at: Samples.of(tables[stream], own, times[stream])
        for at in selection.positions
        for stream, own in [places[at]]
    }
    recording = joined_recording(selection, tables.pop(lead), times[lead], samples)
    notes += [note for table in tables.values() for note in table.notes]
    return replace(recording, notes=(*notes, *recording.notes))


def full_names(stream: Stream) -> list[str]:
    return [f"{stream.name}.{header}" if stream.name else header for header in stream.headers]


def _select(streams: Sequence[Stream], settings: ColumnSettings, kind: str) -> Selection:
    """A column goes by its stream's name and its own, or by its own alone."""
    headers = [name for stream in streams for name in full_names(stream)]
    own = [header for stream in streams for header in stream.headers]
    parts = {
        role: _parts(streams, headers, own, settings, role, kind)
        for role in ("actions", "observations")
    }
    return with_parts(headers if settings.observations else own, settings, parts)


def _parts(
    streams: Sequence[Stream],
    headers: list[str],
    own: list[str],
    settings: ColumnSettings,
    role: str,
    kind: str,
) -> list[Part]:
    names = [stream.name for stream in streams]
    if not (terms := settings.terms(role)):
        with suppress(MissingColumns):
            return channel_parts(own, settings, role)
        # A topic such as /policy/action, which holds one list.
        for stream in streams:
            lists = [name for name in full_names(stream) if name.endswith(".data")]
            if len(lists) == 1 and "".join(words(stream.name)[-1:]) in set(USUAL_NAMES[role]) - {
                "state"
            }:
                terms.append(Term(lists[0]))
        if len(terms) != 1:
            raise MissingColumns(
                f"Say what the {role} are, under `columns.{role}` in the config. "
                f"{listing(names, kind)} {INSPECT}"
            )
    parts = []
    for term in terms:
        try:
            parts.append((term, term_columns(headers, term, role)))
        except MissingColumns:
            try:
                parts.append((term, term_columns(own, term, role)))
            except MissingColumns:
                raise _missing(streams, str(term.column), role, kind) from None
    return parts


def _missing(streams: Sequence[Stream], name: str, role: str, kind: str) -> MissingColumns:
    wanted = words(name)
    owners = [each for each in streams if wanted[: len(words(each.name))] == words(each.name)]
    if owners := [each for each in owners if each.name]:
        stream = max(owners, key=lambda each: len(each.name))
        if stream.fault:
            return MissingColumns(f"{stream.name!r} cannot be read: {stream.fault}")
        held = f"In {stream.name!r}: {listing(stream.headers)}"
    else:
        held = listing([stream.name for stream in streams], kind)
    return MissingColumns(f"It has no {name!r}, which `columns.{role}` names. {held} {INSPECT}")


def time_column(stream: Stream, settings: ColumnSettings) -> int | None:
    """The one that the config names, or in a stream without it, one of the usual names."""
    with suppress(MissingColumns):
        return find_role(stream.headers, "time", settings.time or "time", set())
    return find_role(stream.headers, "time", "time", set())


def _load(
    stream: Stream,
    observations: list[int],
    actions: list[int],
    settings: ColumnSettings,
    is_lead: bool,
) -> Table:
    """Labels, steps, rewards and flags are those beside the actions."""
    try:
        if (time := time_column(stream, settings)) is None:
            raise InputError(
                f"It has no time column. Name it under `columns.time`. {listing(stream.headers)}"
            )
        taken, others = {*observations, *actions}, {}
        if is_lead:
            others = find_roles(stream.headers, replace(settings, time=None), taken)
        others["time"] = time
        table = stream.load(
            Selection(stream.headers, observations, actions, others, None, settings)
        )
    except InputError as error:
        raise InputError(f"{stream.name}: {error}") from error
    return replace(
        table,
        row_name=lambda row: f"{table.row_name(row)} of {stream.name}",
        notes=tuple(f"{stream.name}: {note}" for note in table.notes),
    )


def _on_one_clock(tables: dict[Stream, Table]) -> dict[Stream, np.ndarray]:
    """Each stream's times in seconds. One that names no unit has that of the first."""
    told = {stream: stream_times(table) for stream, table in tables.items()}
    lead, (first, usual) = next(iter(told.items()))
    usual = usual or clock.likely_unit(first)
    seconds = {stream: times * (unit or usual) for stream, (times, unit) in told.items()}
    first, restarts = seconds[lead], unwound(seconds[lead])[1]
    for stream, times in seconds.items():
        with np.errstate(divide="ignore", invalid="ignore"):
            longer = np.log(np.ptp(times) / np.ptp(first))
        slower = np.log(clock.period_of(times) / clock.period_of(first))
        if len(times) > 10 and abs(longer) > np.log(UNLIKE_UNITS) and slower / longer > 0.5:
            raise InputError(
                f"The times of {stream.name} and {lead.name} seem to have different units. End "
                "each time column's name with its unit: s, ms, us or ns."
            )
        seconds[stream], own_restarts = unwound(times)
        if own_restarts != restarts:
            raise InputError(
                f"The time starts again {own_restarts} times in {stream.name}, and {restarts} "
                f"times in {lead.name}. Give each run a folder of its own."
            )
    return seconds
