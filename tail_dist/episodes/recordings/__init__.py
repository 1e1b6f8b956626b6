"""Recorded episodes in users' formats: tables, arrays, datasets and bags."""

from tail_dist.episodes.recordings.columns import ColumnSettings
from tail_dist.episodes.recordings.fitting import (
    fit_recording,
    policy_action_spec,
    shared_action_spec,
)
from tail_dist.episodes.recordings.formats import (
    is_recording,
    recording_writer,
    write_recording,
)
from tail_dist.episodes.recordings.probes import read_probes, write_probes
from tail_dist.episodes.recordings.reading import read_recording
from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.recordings.terms import Term

__all__ = [
    "ColumnSettings",
    "Recording",
    "Term",
    "fit_recording",
    "is_recording",
    "policy_action_spec",
    "read_probes",
    "read_recording",
    "recording_writer",
    "shared_action_spec",
    "write_probes",
    "write_recording",
]
