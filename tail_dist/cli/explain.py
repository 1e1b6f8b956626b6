"""`tail-dist explain`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer


def explain(
    run: Annotated[str, typer.Argument(help="A run folder, or a saved map.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of words.")] = False,
) -> None:
    """Say what changed in the target."""
    from tail_dist.maps.explain import explain as explain_map
    from tail_dist.maps.storage import load_findings, load_map
    from tail_dist.store.remote import readable

    with readable(run) as folder:
        explanation = explain_map(load_map(folder), load_findings(folder))
        verdict = _verdict(folder / "result.json")
    if as_json:
        typer.echo(json.dumps(explanation.to_json() | verdict, indent=2))
        return
    if verdict:
        typer.echo("\n".join([f"Verdict: {verdict['verdict']}", *verdict["reasons"], ""]))
        if verdict["verdict"] in ("partial", "failed"):
            typer.echo("The repair is not confirmed, so what follows may be wrong or incomplete.")
    typer.echo(explanation.text())


def _verdict(file: Path) -> dict[str, Any]:
    """A run's verdict and reasons. A bare map has none."""
    from tail_dist.episodes.stored import reading

    if not file.is_file():
        return {}
    with reading(file, "a run's result"):
        result = json.loads(file.read_bytes())
        return {"verdict": result["verdict"], "reasons": result["reasons"]}
