"""The jobs, for Python. Keyword arguments are the config's keys: `ppo={"lr": 3e-4}` or `**{"ppo.lr": 3e-4}`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from zsgzoo.errors import UsageError
from zsgzoo.runs.config import EXECUTION_KEYS, RunConfig, resolve
from zsgzoo.runs.display import progress_bars, status_line
from zsgzoo.runs.execution import OnProgress, carry_on, raise_any, start
from zsgzoo.runs.folder import RunFolder, default_path, read_json
from zsgzoo.runs.saved import Run
from zsgzoo.runs.settings import STUDY_KEYS, Settings, read_settings
from zsgzoo.studies import manifest, study
from zsgzoo.studies.dashboard import save_dashboard
from zsgzoo.studies.launcher import Launch
from zsgzoo.studies.report import Report, ReportOptions, write_report
from zsgzoo.studies.study import Study
from zsgzoo.studies.sync import sync_runs

__all__ = ["compare", "dashboard", "export", "load", "report", "resume", "sync", "train"]


def train(source: str | Path | None = None, /, *, quiet: bool = False, **keys: Any) -> Run:
    """Train and evaluate one run, from keys and optionally a YAML file or preset."""
    settings = read_settings(source).overridden(keys)
    unwanted = [key for key in settings.from_file if key.partition(".")[0] in STUDY_KEYS]
    config = resolve(settings.without("out", *unwanted))
    folder = RunFolder(settings.values.get("out") or default_path(f"{config.env_label} {config.method_label}"))
    with _progress_bar(config, quiet) as on_progress:
        start(config, folder, on_progress)
    return Run(folder.path, config=config)


def compare(source: str | Path | None = None, /, *, quiet: bool = False, **keys: Any) -> Study:
    """Run every cell of a grid for every seed, and report. A list where one value belongs makes an axis.

    If `out` holds a study already, its finished runs are skipped and its interrupted ones resume.
    """
    return study.compare(read_settings(source).overridden(keys), manifest.request(source, keys), quiet)


def resume(path: str | Path, /, *, quiet: bool = False, **keys: Any) -> Run | Study:
    """Finish an interrupted run or study. Keys may change how it is carried out, but not what it is."""
    folder, changes = RunFolder(path), Settings().overridden(keys)
    is_study = (folder.path / manifest.FILE).exists()
    allowed = [*EXECUTION_KEYS, *(STUDY_KEYS - {"seeds"} if is_study else ["changed_code"])]
    for key in changes.without(*allowed).values:
        other = "run compare again with the same out" if is_study else f"train anew, perhaps with init_from={path}"
        raise UsageError(f"Resuming cannot change {key}: {other}.")
    if is_study:
        return study.resume(folder.path, changes.values, quiet)
    run = Run(path, changes.values.get("plugins"))
    if folder.result.exists():
        return run
    launch = Launch(changed_code=changes.values.get("changed_code", "stop"))
    config = resolve(read_settings(folder.config).overridden(keys).without("changed_code"))
    with _progress_bar(config, quiet) as on_progress:
        raise_any(carry_on([(config, folder)], on_progress, launch.changed_code == "keep"))
    return Run(path, config=config)


def report(*folders: str | Path, **keys: Any) -> Report:
    """Write the report on some studies and runs. The keys are `out`, `baseline` and `report.*`.

    One study keeps the `report.*` options that it was run with, unless they are given.
    """
    settings = Settings().overridden(keys)
    for key in (key for key in settings.without("out", "baseline").values if not key.startswith("report.")):
        raise UsageError(f"A report takes out, baseline and report.OPTION, but not {key}.")
    if not folders:
        raise UsageError("Name the study or run folders to report on.")
    out = settings.values.get("out") or (folders[0] if len(folders) == 1 else default_path("report"))
    is_one_study = len(folders) == 1 and (only := Path(folders[0]).expanduser() / manifest.FILE).exists()
    stored = Settings(read_json(only).get("launch", {}) if is_one_study else {})
    options = ReportOptions(**stored.section("report") | settings.section("report"))
    return write_report([Path(folder) for folder in folders], Path(out), options, settings.values.get("baseline"))


def load(path: str | Path, plugins: Any = None) -> Run:
    """Open a run folder. Plug-in files that it used load only if they are named here."""
    return Run(path, plugins)


def export(path: str | Path, /, *, plugins: Any = None, **keys: Any) -> Path:
    """Write a run's policy with `torch.export`, to run without zsgzoo. Keys: `out`, `eval.actions`, `eval.adapt`."""
    return Run(path, plugins).export(**keys)


def sync(path: str | Path, /, *, quiet: bool = False, **keys: Any) -> dict[Path, str]:
    """Upload to W&B what it lacks of a run or study, and say where each run went. The keys are `wandb.*`."""
    return sync_runs(Path(path).expanduser(), keys, quiet)


def dashboard(path: str | Path, /, **keys: Any) -> list[str]:
    """Save W&B views that compare a study's cells, and return their addresses. The keys are `wandb.*`."""
    return save_dashboard(Path(path).expanduser(), keys)


@contextmanager
def _progress_bar(config: RunConfig, quiet: bool) -> Iterator[OnProgress]:
    bars = progress_bars(quiet)
    with ExitStack() as stack:

        def show(steps: int, total: int, row: dict[str, float]) -> None:
            if not bars.task_ids:  # only now, so that a mistake is not preceded by an empty bar
                stack.enter_context(bars)
                bars.add_task(f"{config.env_label} {config.method_label}", total=total, completed=steps, status="")
            bars.update(bars.task_ids[0], completed=steps, status=status_line(row))

        yield show
