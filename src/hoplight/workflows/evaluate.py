"""`hoplight evaluate`: data sets x models x folds x seeds, each an ordinary run, summed up in one table."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from hoplight.config import Cli
from hoplight.data.cache import digest
from hoplight.data.splits import split
from hoplight.files import write_text
from hoplight.messages import UserError, log
from hoplight.paths import new_folder, read_result, safe_name
from hoplight.presets import short_name, to_args
from hoplight.process import speaking
from hoplight.run import train
from hoplight.training.summary import score
from hoplight.workflows import baseline, report
from hoplight.workflows.flags import take
from hoplight.workflows.plan import fix_plan
from hoplight.workflows.tune import Space, Study, read_space
from hoplight.workflows.workers import count_workers, one_device, spread, stand_alone


@dataclass
class Cell:
    """One row of the table: a model on a data set."""

    data: str
    model: str
    flags: list[str]
    cli: Cli
    folds: int
    space: Space | None
    headline: str


@dataclass
class Job:
    data: str
    model: str
    fold: int
    seed: int
    folder: Path
    cell: Cell


def evaluate(args: list[str]) -> pd.DataFrame:
    lists = dict.fromkeys(("data", "model", "experiment", "search"), str)
    own, flags = take(args, **lists, folds=10, seeds=1, trials=int, out=Path, workers=int, gpus=int)
    stand_alone()
    with speaking():
        cells = _cells(own, flags)
        out = (own["out"] or new_folder("evaluate")).expanduser()
        jobs: list[Job] = []
        splits: dict[str, Any] = {}
        for cell in cells:
            folder = out / safe_name(cell.data) / safe_name(cell.model)
            fix_plan(folder, cell.cli, trials=own["trials"], space=cell.space)
            if splits.setdefault(cell.data, mine := _splits(cell)) != mine:
                raise UserError(f"The models on {cell.data} ask for different data or splits. Evaluate them apart.")
            first = cell.cli.config.seed_everything
            for seed, fold in product(range(first, first + own["seeds"]), range(cell.folds)):
                jobs.append(Job(cell.data, cell.model, fold, seed, folder / f"fold{fold}-seed{seed}", cell))
        runs = len(jobs)
        for cell in {cell.data: cell for cell in cells}.values():
            folder = out / safe_name(cell.data) / "no-edges"
            fix_plan(folder, None, hash=cell.cli.datamodule.dataset.digest, splits=digest([splits[cell.data]]))
            write_text(folder.parent / "splits.json", json.dumps(splits[cell.data]))
            jobs += [
                Job(cell.data, report.NO_EDGES, fold, 0, folder / f"fold{fold}", cell) for fold in range(cell.folds)
            ]

        for job in jobs:
            (job.folder / "error.txt").unlink(missing_ok=True)  # what failed before is tried again
        todo = sum(read_result(job.folder) is None for job in jobs[:runs])
        workers = max(1, min(count_workers(own["workers"], own["gpus"], [cell.cli for cell in cells]), todo))
        log.info(f"{runs} runs, {runs - todo} already finished, on {workers} worker(s), in {out}")
        spread(partial(_work, jobs, own), workers, own["gpus"])

        rows = pd.DataFrame([row for job in jobs for row in _rows(job, cells)])
        protocols = {cell.data: _protocol(cell, cells, own) for cell in cells}
        summary = report.write(rows, {data: s[0] for data, s in splits.items()}, protocols, out)
        if failed := [job for job in jobs if read_result(job.folder) is None]:
            raise UserError(
                f"{len(failed)} run(s) failed, first {failed[0].folder}: "
                f"{_error(failed[0])} The same command tries them again."
            )
        return summary


def _cells(own: dict[str, Any], flags: list[str]) -> list[Cell]:
    if any(flag.startswith("--data.fold") for flag in flags):
        raise UserError("evaluate runs every fold. Give --folds, not --data.fold or --data.folds.")
    axes = [
        [f"--{key}={name.strip()}" for name in own[key].split(",")] if own[key] else [None]
        for key in ("data", "experiment", "model")
    ]
    cells: dict[tuple[str, str], Cell] = {}
    for choice in product(*axes):
        chosen = [*filter(None, choice), *flags, *[f"--data.folds={own['folds']}"] * (own["folds"] > 1)]
        cli = Cli(chosen)
        if cli.options.outranked:  # the row would have the wrong name
            raise UserError(f"{cli.options.outranked[0]} Take one of them out.")
        dataset, names = cli.datamodule.dataset, {key: short_name(name) for key, name in cli.options.names.items()}
        task = cli.instantiate_model(cli.datamodule.spec)  # a bad option should stop the table, not fail each run
        data = dataset.about.get("name", "tu") if names["data"] == "tu" else names["data"]
        model = "+".join(short_name(flag.partition("=")[2]) for flag in choice[1:] if flag) or names["model"]
        if (key := (safe_name(data), safe_name(model))) in cells:
            raise UserError(f"Two rows would both be {model} on {data}. List each once, under different names.")
        folds = own["folds"] if dataset.splits is None else min(own["folds"], len(dataset.splits))
        space = read_space(own["search"], cli, chosen) if own["trials"] else None
        cells[key] = Cell(data, model, one_device(own["gpus"], chosen), cli, folds, space, task.headline)
    return list(cells.values())


def _splits(cell: Cell) -> list[dict[str, list[int]]]:
    data = cell.cli.datamodule
    parts = (split(data.dataset, data.folds, fold, data.split_seed) for fold in range(cell.folds))
    return [{stage: items.tolist() for stage, items in part.items()} for part in parts]


def _work(jobs: list[Job], own: dict[str, Any]) -> None:
    """Take any job that nobody holds. Then wait for the others', taking over any whose process died."""
    for wait, job in product((0, -1), jobs):
        job.folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(job.folder / ".job.lock", timeout=wait):
            if read_result(job.folder) is None and not (job.folder / "error.txt").exists():
                try:
                    _run(job, own)
                except Exception as error:
                    write_text(job.folder / "error.txt", str(error) if isinstance(error, UserError) else repr(error))
                    log.info(f"{job.data} {job.model} fold {job.fold} seed {job.seed}: failed")


def _run(job: Job, own: dict[str, Any]) -> None:
    cell, flags = job.cell, [*job.cell.flags, f"--data.fold={job.fold}"]
    if job.model == report.NO_EDGES:
        write_text(job.folder / "result.json", json.dumps(baseline.fit(cell.cli.instantiate_data(fold=job.fold))))
        return
    if cell.space:  # nested: the search sees this fold's training and validation items only
        study = Study(
            job.folder.with_name(f"fold{job.fold}-search"), flags, cell.space, cell.cli.config.seed_everything
        )
        study.work(own["trials"])
        flags = flags + to_args(study.best().params)
    result = train([*flags, f"--seed_everything={job.seed}", f"--out={job.folder}"], verbose=False)
    name = f"val/{result['metric']}"
    log.info(f"{job.data} {job.model} fold {job.fold} seed {job.seed}: {name} {score(result['metrics'][name])}")


def _rows(job: Job, cells: list[Cell]) -> list[dict[str, Any]]:
    """A job's line in runs.csv. All models on a data set are scored alike: by the first one's metric."""
    name = next(cell.headline for cell in cells if cell.data == job.data)
    result = read_result(job.folder) or {}
    row = {"data": job.data, "model": job.model, "fold": job.fold, "seed": job.seed, "metric": f"test/{name}"}
    row |= {stage: result.get("metrics", {}).get(f"{stage}/{name}") for stage in ("val", "test")}
    row |= {
        "parameters": result.get("parameters"),
        "seconds": result.get("seconds"),
        "error": None if result else _error(job),
    }
    if job.model != report.NO_EDGES:
        return [row]
    constant = {
        "model": "training mean" if name in ("rmse", "mae") else "majority",
        "parameters": 0,
        "seconds": 0,
        "val": None,
    }
    return [row, row | constant | {"test": result.get("majority", {}).get(f"test/{name}")}]


def _error(job: Job) -> str:
    path = job.folder / "error.txt"
    return path.read_text() if path.exists() else "Its process was killed."


def _protocol(cell: Cell, cells: list[Cell], own: dict[str, Any]) -> str:
    dataset = cell.cli.datamodule.dataset
    how = "grouped" if dataset.groups is not None else "stratified" if dataset.kind == "classes" else "random"
    splits = f"{cell.folds} of {cell.cli.datamodule.folds} {how} folds with an inner validation set"
    splits = splits if dataset.splits is None else f"{cell.folds} given split(s)"
    trainers = [other.cli.config.trainer for other in cells if other.data == cell.data]
    last = [trainer.check_val_every_n_epoch == trainer.max_epochs for trainer in trainers]
    chosen = "the last epoch kept" if all(last) else f"the epoch {'the last or ' * any(last)}chosen on validation data"
    if own["trials"]:
        chosen += f", the options chosen by {own['trials']} trials on each fold's validation data"
    caveat = " (not the official archive)" * (dataset.about.get("official") is False)
    runs = f"{splits} x {own['seeds']} seed(s)"
    return f"{cell.data}{caveat}: {runs}, {chosen}, each run tested once."
