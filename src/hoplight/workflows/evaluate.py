"""`hoplight evaluate`: data sets x models x folds x seeds, each an ordinary run, summed up in one table."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from hoplight.baselines import catalogue
from hoplight.baselines.catalogue import Baseline
from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.data.cache import digest
from hoplight.data.split_files import as_listed
from hoplight.data.splits import Split
from hoplight.files import refuse_foreign, write_text
from hoplight.messages import UserError, log, silence
from hoplight.paths import new_folder, read_result
from hoplight.run import train
from hoplight.tasks import Task
from hoplight.tasks.checks import check_mode
from hoplight.training.build import build_data, build_task
from hoplight.training.fine_tuning import start_from_checkpoint
from hoplight.training.identity import Identity
from hoplight.training.run_folder import keep_arrays
from hoplight.training.stored_splits import FILE, recall_splits, store_splits
from hoplight.training.summary import describe_data, score
from hoplight.workflows import report
from hoplight.workflows.plan import fix_plan
from hoplight.workflows.protocol import protocol
from hoplight.workflows.study import Space, Study
from hoplight.workflows.table_folders import RowFolders, data_folder
from hoplight.workflows.workers import count_workers, in_worker, spread


class Row(NamedTuple):
    """A row of the table, as it is asked for."""

    model_name: str
    varied: dict[str, str]  # its values of the --grid options
    config: RunConfig
    space: Space | None  # for a search inside each fold


@dataclass
class Cell:
    """A row with its data read and its task built, so that a bad option stops the table and not each run."""

    data_name: str
    data_folder: Path
    model_name: str
    varied: dict[str, str]
    config: RunConfig
    space: Space | None
    data: GraphDataModule
    task: Task
    splits: dict[int, Split]  # by fold

    @classmethod
    def of(cls, row: Row, folds: int, out: Path) -> "Cell":
        data, name = build_data(row.config), row.config.data_name
        if row.config.reader_name == "tu":
            name = data.dataset.about.get("name", name)
        folder, given = data_folder(out, name, row.config, data), data.dataset.splits
        splits = recall_splits(folder, data, range(folds if given is None else min(folds, len(given))))
        data, task = build_task(row.config, data.with_split(splits[0]))
        for parts in splits.values() if row.config["ckpt_path"] else ():
            start_from_checkpoint(row.config, task, data.with_split(parts))
        check_mode(task.network, data, 1)
        return cls(name, folder, *row, data, task, splits)

    @property
    def folds(self) -> int:
        return len(self.splits)

    def listed_splits(self) -> list[dict[str, list[int]]]:
        return [{stage: items.tolist() for stage, items in parts.items()} for parts in self.splits.values()]


class Job(NamedTuple):
    cell: Cell
    model_name: str
    fold: int
    seed: int
    folder: Path
    baseline: Baseline | None = None

    @property
    def varied(self) -> dict[str, str]:
        return {} if self.baseline else self.cell.varied

    def __str__(self) -> str:
        varied = "".join(f" {option}={value}" for option, value in self.varied.items())
        return f"{self.cell.data_name} {self.model_name}{varied} fold {self.fold} seed {self.seed}"


def evaluate(
    rows: list[Row], folds: int, seeds: int, trials: int | None, out: Path | None, workers: int | None, gpus: int | None
) -> pd.DataFrame:
    asked_out, out = out, (out or Path("logs/.none")).expanduser()
    cells = [Cell.of(row, folds, out) for row in rows]
    by_data = _by_data(cells)
    splits = {name: group[0].listed_splits() for name, group in by_data.items()}
    for name, group in by_data.items():
        if any(cell.listed_splits() != splits[name] for cell in group[1:]):
            raise UserError(f"The models on {name} ask for different data or splits. Evaluate them apart.")
        describe_data(group[0].data)

    out = out if asked_out else new_folder("evaluate")
    reports = [*report.FILES, *(f"{cell.data_folder.name}/{file}" for cell in cells for file in ("splits.json", FILE))]
    refuse_foreign(out, dict.fromkeys(reports), all_ours=any(out.glob("*/*/plan.yaml")))
    runs = [job for group in by_data.values() for job in _plan_runs(group, out, seeds, trials)]
    jobs = runs + [job for name, group in by_data.items() for job in _plan_baselines(group[0], out, splits[name])]
    for job in jobs:
        (job.folder / "error.txt").unlink(missing_ok=True)  # What failed before is tried again.
    todo = sum(read_result(job.folder) is None for job in runs)
    workers = max(1, min(count_workers(workers, gpus, [(cell.task, cell.data) for cell in cells]), todo))
    log.info(f"{len(runs)} runs, {len(runs) - todo} already finished, on {workers} worker(s), in {out}")
    spread(partial(_work, jobs, trials, gpus), workers, gpus)

    # All models on a data set are scored alike: by the first one's metric.
    tasks = {name: group[0].task for name, group in by_data.items()}
    lines = pd.DataFrame([line for job in jobs for line in _lines(job, tasks[job.cell.data_name])])
    metrics = {name: task.metrics[task.criterion.headline] for name, task in tasks.items()}
    protocols = {name: protocol(group, seeds, trials) for name, group in by_data.items()}
    summary = report.write(lines, list(rows[0].varied), splits, metrics, protocols, out)
    if failed := [job for job in jobs if read_result(job.folder) is None]:
        raise UserError(
            f"{len(failed)} run(s) failed, first {failed[0].folder}: {_error(failed[0])} "
            "The same command tries them again."
        )
    return summary


def _by_data(cells: list[Cell]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    names: dict[Path, str] = {}
    for cell in cells:
        if (other := names.setdefault(cell.data_folder, cell.data_name)) != cell.data_name:
            raise UserError(f"{other} and {cell.data_name} would share one folder. List each data set once.")
        groups.setdefault(cell.data_name, []).append(cell)
    return groups


def _plan_runs(cells: list[Cell], out: Path, seeds: int, trials: int | None) -> list[Job]:
    """Of one data set."""
    folders, jobs = RowFolders(out / cells[0].data_folder.name), []
    for cell in cells:
        identity = Identity.of(cell.config, cell.data, cell.task)
        options = identity.options | {"trials": trials, "space": cell.space and cell.space.ranges}
        folder = folders.choose(cell.model_name, cell.varied, options)
        fix_plan(folder, replace(identity, options=options), cell.config["allow_edits"])
        first = cell.config["seed_everything"]
        pairs = product(range(first, first + seeds), range(cell.folds))
        jobs += [Job(cell, cell.model_name, fold, seed, folder / f"fold{fold}-seed{seed}") for seed, fold in pairs]
    return jobs


def _plan_baselines(cell: Cell, out: Path, splits: list[Any]) -> list[Job]:
    parent, jobs = out / cell.data_folder.name, []
    hashes = cell.data.dataset.hashes | {"splits_hash": digest([splits])}
    for baseline in catalogue.baselines_for(cell.data):
        folder = parent / baseline.folder
        fix_plan(folder, Identity({}, hashes, {}), False)
        jobs += [Job(cell, baseline.name, fold, 0, folder / f"fold{fold}", baseline) for fold in range(cell.folds)]
    store_splits(parent, cell.data, cell.splits)
    listed = [as_listed(parts, cell.data.dataset) for parts in cell.splits.values()]
    write_text(parent / "splits.json", json.dumps(listed), report=True)
    return jobs


def _work(jobs: list[Job], trials: int | None, gpus: int | None) -> None:
    """Take any job that nobody holds. Then wait for the others', taking over any whose process died."""
    for wait, job in product((0, -1), jobs):
        job.folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(job.folder / ".job.lock", timeout=wait):
            if read_result(job.folder) is None and not (job.folder / "error.txt").exists():
                try:
                    _run(job, trials, gpus)
                except Exception as error:
                    write_text(job.folder / "error.txt", str(error) if isinstance(error, UserError) else repr(error))
                    log.info(f"{job}: failed")


def _run(job: Job, trials: int | None, gpus: int | None) -> None:
    config, space, changes = job.cell.config, job.cell.space, in_worker(gpus) | {"data.fold": job.fold}
    changes |= keep_arrays(config, job.folder.parent.parent)
    split = job.cell.splits[job.fold]
    if job.baseline:
        result = catalogue.fit(job.baseline, job.cell.data.with_split(split), job.cell.task)
        write_text(job.folder / "result.json", json.dumps(result))
        return
    if space and trials:  # The search sees this fold's training and validation items only.
        study = Study(job.folder.with_name(f"fold{job.fold}-search"), space, changes, config["seed_everything"], split)
        study.work(trials)
        config = space.configure(study.best().params)
    with silence():
        config = config.replace(changes | {"seed_everything": job.seed, "out": str(job.folder)})
        scores = train(config, split=split)["metrics"]
    name = job.cell.task.criterion.key(scores)
    log.info(f"{job}: {name} {score(scores[name])}" if name in scores else f"{job}: finished")


def _lines(job: Job, task: Task) -> list[dict[str, Any]]:
    """A job's line in runs.csv. The first baseline brings a second one, for the constant prediction."""
    result, name = read_result(job.folder) or {}, task.criterion.headline
    line = {"data": job.cell.data_name, "model": job.model_name, "fold": job.fold, "seed": job.seed}
    line["metric"] = f"test/{name}"
    line |= {stage: result.get("metrics", {}).get(f"{stage}/{name}") for stage in ("val", "test")}
    line |= {key: result.get(key) for key in ("parameters", "seconds")}
    line["error"] = None if result else _error(job)
    line["baseline"] = job.baseline is not None
    line |= {option: job.varied.get(option) for option in job.cell.varied}
    line["folder"] = "/".join(job.folder.parts[-3:])
    if job.baseline is not catalogue.baselines_for(job.cell.data)[0]:
        return [line]
    constant = {
        "model": {"values": "training mean", "links": "all pairs tied"}.get(task.spec["kind"], "majority"),
        "parameters": 0,
        "seconds": 0,
        "folder": None,
    }
    return [line, line | constant | {"val": None, "test": result.get("majority", {}).get(f"test/{name}")}]


def _error(job: Job) -> str:
    path = job.folder / "error.txt"
    return path.read_text() if path.exists() else "Its process was killed."
