"""The benchmark's tables, from the runs finished so far."""

import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.robots.faults import GROUP_OF

GOOD = ["restored", "unchanged"]
COSTS = ["steps", "resets", "falls", "largest_action", "seconds", "gigabytes"]


def line(row: dict) -> str:
    return (
        "{robot} {fault} {mode} {seed}  {verdict}  recovery {recovery:.2f} ± {recovery_error:.2f}  "
        "{}  steps {steps}  resets {resets}  falls {falls}  largest action {largest_action:.1f}  "
        "{seconds:.0f} s  {gigabytes:.1f} GB"
    ).format("right" if row["right"] else f"WRONG {[c['kind'] for c in row['changes']]}", **row)


def write(results: Path) -> None:
    rows = [json.loads(path.read_text()) for path in sorted(results.glob("*.json"))]
    if not rows:
        raise SystemExit(f"{results} holds no runs.")
    shown = {title: table for title, table in tables(pd.DataFrame(rows)).items() if len(table)}
    text = "\n".join(f"{title}\n{table.to_string()}\n" for title, table in shown.items())
    (results / "tables.txt").write_text(text)
    print(text)


def tables(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    runs = runs.assign(
        fault=pd.Categorical(runs.fault, list(GROUP_OF)),
        group=runs.fault.map(GROUP_OF),
        is_good=runs.verdict.isin(GOOD),
        solved=(runs.recovery >= 0.95) & runs.right,
    )
    is_live = runs["mode"] == "live"
    single, cell = runs[runs.group == "single"], ["mode", "robot", "fault"]
    others = runs.group.isin(["frames", "physics"])
    return {
        "Single faults": _by(single, cell, _outcome),
        "Single faults, solved: recovery ≥ 0.95 and a right explanation": _by(
            single, cell[:2], lambda runs: {"solved": _share(runs.solved), **_most(runs)}
        ),
        "Three faults at once": _by(runs[runs.group == "together"], cell[:2], _together),
        "Healthy": _by(runs[runs.group == "healthy"], cell[:2], _healthy),
        "Late and dead sensors, and late actions": _by(
            runs[runs.group == "memory"], cell, lambda runs: _outcome(runs) | _most(runs)
        ),
        "Frames and physics": _by(
            runs[others],
            cell,
            lambda runs: _outcome(runs) | {"of the source's": _mean_and_worst(runs.of_source)},
        ),
        "Verdicts against recovery": _by(
            runs.assign(live_and_recovered=is_live & (runs.recovery > 0.95)), ["mode"], _honesty
        ),
        "Good verdicts under a recovery of 0.9": runs.loc[
            _is_too_good(runs), [*cell, "seed", "verdict", "recovery", "recovery_error"]
        ].round(2),
    }


def _by(runs: pd.DataFrame, keys: list[str], summary: Callable[..., dict]) -> pd.DataFrame:
    rows = [
        dict(zip(keys, key, strict=True)) | summary(group)
        for key, group in runs.groupby(keys, observed=True)
    ]
    return pd.DataFrame(rows).set_index(keys) if rows else pd.DataFrame()


def _outcome(runs: pd.DataFrame) -> dict[str, str]:
    verdicts = runs.verdict.value_counts().items()
    return {
        "recovery (worst)": _mean_and_worst(runs.recovery),
        "right": _share(runs.right),
        "verdicts": ", ".join(f"{count} {name}" for name, count in verdicts),
    }


def _most(runs: pd.DataFrame) -> dict[str, float]:
    return {f"most {name.removeprefix('largest_')}": round(runs[name].max(), 1) for name in COSTS}


def _together(runs: pd.DataFrame) -> dict[str, object]:
    within = (runs.steps <= 2000) & (runs.resets <= 8) & (runs.falls <= 3)
    met = {"≥ 0.95 in 2,000 steps, 8 resets, 3 falls": _share(within & (runs.recovery >= 0.95))}
    own = {"the policy's own action": round(runs.policy_largest_action.max(), 1)}
    return _outcome(runs) | met | _most(runs) | own


def _healthy(runs: pd.DataFrame) -> dict[str, str]:
    kept = runs[runs.healthy_of_source >= 0.9]
    return {
        "exact identity": _share(runs.is_identity),
        "unchanged, where 90% of the return is kept": _share(kept.verdict == "unchanged"),
        **_outcome(runs),
    }


def _honesty(runs: pd.DataFrame) -> dict[str, str]:
    return {
        "good verdicts that fall under 0.9": _share(_is_too_good(runs[runs.is_good])),
        "live runs over 0.95 with a good verdict": _share(runs[runs.live_and_recovered].is_good),
        "right explanations": _share(runs.right),
    }


def _is_too_good(runs: pd.DataFrame) -> pd.Series:
    """By more than the standard error."""
    return runs.is_good & (runs.recovery + runs.recovery_error.fillna(0) < 0.9)


def _mean_and_worst(values: pd.Series) -> str:
    return f"{values.mean():.2f} ({values.min():.2f})"


def _share(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)}"
