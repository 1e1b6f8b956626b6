"""`tail-dist export`."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tail_dist.errors import InputError

if TYPE_CHECKING:
    from tail_dist.episodes import ActionSpec
    from tail_dist.maps import UndoMap
    from tail_dist.policies.protocol import Policy


def export(
    run: Annotated[str, typer.Argument(help="A run folder, or a saved map.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write to.", show_default="RUN/export")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="A policy to export with the map, in place of the run's.")
    ] = None,
    normalize: Annotated[
        Path | None, typer.Option(help="The VecNormalize statistics of --policy.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="The source's id or module:factory, if RUN is a bare map.")
    ] = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="Take float32, whatever the target's dtype.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write the map as NumPy code, C++, ONNX and a driver's patch, and with its policy as ONNX."""
    from tail_dist.episodes.stored import expanded
    from tail_dist.export.files import Export
    from tail_dist.maps.storage import load_map
    from tail_dist.store.folder import RESULT, read_stored
    from tail_dist.store.locations import is_uri
    from tail_dist.store.remote import readable

    if normalize and not policy:
        raise InputError("--normalize goes with --policy.")
    if out and out.suffix in (".onnx", ".py", ".hpp", ".yaml"):
        raise InputError(f"--out names a folder, which gets several files, not {out}.")
    with readable(run) as folder:
        undo = load_map(folder)
        folder = folder if folder.is_dir() else folder.parent
        result = read_stored(folder / RESULT) or {}
        is_told = source is not None or "actions" in result
        files = Export(undo, float32, _actions(result, source) if is_told else None)
        if policy:
            actions = _actions(result, source)
            files.add_policies([_named_policy(policy, normalize, undo, actions)])
        else:
            try:
                files.add_policies(list(_run_policies(folder, result, source, undo)))
            except InputError as error:
                files.notes.append(f"The policy is left out, so put the map before it. {error}")
        out = expanded(out or (Path() if is_uri(run) else folder) / "export")
        files.write(out, force)
    typer.echo(f"Wrote to {shlex.quote(str(out))}:\n{files.summary()}")
    if result.get("verdict") in ("partial", "failed"):
        typer.echo(f"Take care: this run's verdict was {result['verdict']}.")


def _named_policy(
    name: str, normalize: Path | None, undo: "UndoMap", actions: "ActionSpec"
) -> "Policy":
    from tail_dist import config

    return config.policy(name, normalize).load(undo.source, actions)


def _run_policies(
    folder: Path, result: dict[str, Any], source: str | None, undo: "UndoMap"
) -> Iterator["Policy"]:
    from tail_dist.store.folder import CONFIG, LEARNED_POLICY

    if (folder / LEARNED_POLICY).is_file():
        yield _named_policy(str(folder / LEARNED_POLICY), None, undo, _actions(result, source))
    elif (folder / CONFIG).is_file():
        from tail_dist.config import read_config
        from tail_dist.job.inputs import trained

        for entry in trained(read_config(folder / CONFIG, []), folder, lambda _line: None):
            if entry.python is not None:
                raise InputError("It was a Python object. Name its file with --policy.")
            yield entry.load(undo.source, _actions(result, source))


def _actions(result: dict[str, Any], source: str | None) -> "ActionSpec":
    from tail_dist import config
    from tail_dist.episodes.stored import action_spec_from_json
    from tail_dist.rollout.runner import Role, Runner

    if source is not None:
        with closing(Runner(config.environment(source).maker(), Role.SOURCE)) as runner:
            return runner.actions
    if "actions" not in result:
        raise InputError("A map does not tell the action space. Name the source with --source.")
    return action_spec_from_json(result["actions"])
