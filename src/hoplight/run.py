"""One run, from its options to result.json. This is the place to start reading."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.data.splits import Split
from hoplight.engine.ops import backend, memory
from hoplight.files import write_text
from hoplight.messages import log
from hoplight.paths import new_folder
from hoplight.tasks import Task
from hoplight.tasks.checks import check_memory, check_mode, check_model
from hoplight.training import board, devices, run_folder, summary
from hoplight.training.build import build_data, build_task
from hoplight.training.checkpoint import CheckpointIO
from hoplight.training.compiling import compiled
from hoplight.training.figures import curves, save_figure
from hoplight.training.final_scores import score_kept_epoch
from hoplight.training.fine_tuning import start_from_checkpoint
from hoplight.training.identity import Identity
from hoplight.training.stored_splits import with_recalled_split
from hoplight.training.trainer import build_trainer, lightning_errors


def train(
    config: RunConfig, callbacks: Sequence[Callback] = (), test: bool = True, split: Split | None = None
) -> dict[str, Any]:
    """Train, or resume, and return what result.json holds plus the run's folder as "out".

    A table or a study gives its own `split`, and a search's trial has no `test`.
    """
    hardware, data = devices.choose_devices(config), build_data(config)
    if split:
        data = data.with_split(split)
    elif config["out"] is not None:
        data = with_recalled_split(Path(config["out"]).expanduser(), data)
    data, task = build_task(config, data)
    start = start_from_checkpoint(config, task, data)
    check_mode(task.network, data, hardware.world)
    check_memory(task.network, data, hardware.world, hardware.ranks, hardware.accelerator == "cuda")

    folder = _choose_folder(config)
    lock = run_folder.claim(folder) if devices.is_first() else nullcontext()
    with lock, devices.few_threads(devices.step_elements(task, data)), backend.triton_kernels(config["triton"]):
        if config["check_model"]:
            check_model(task, data)
        identity = Identity.of(config, data, task)
        progress = run_folder.progress(folder, identity, config["allow_edits"])
        if progress.result:
            log.info("This run has already finished.")
            result = progress.result
        else:
            if devices.is_first():
                run_folder.begin(folder, config, identity, data)
            summary.describe(config, data, task, start)
            result = _fit_and_score(config, task, data, folder, hardware, identity, progress.epochs, callbacks, test)
            result["started_from"] = start and asdict(start)
            if test and task.trainer.is_global_zero:
                write_text(folder / "result.json", json.dumps(result, indent=2) + "\n")
    if test:
        summary.announce(result, folder)
    return {**result, "out": str(folder)}


def _choose_folder(config: RunConfig) -> Path:
    if config["out"] is not None:
        return Path(config["out"]).expanduser()
    if not devices.is_first():  # Only rank 0 writes, and a new run has nothing for the others to read.
        return Path("logs/.none")
    return new_folder(f"{config.data_name}-{config.model_name}", config["trainer.default_root_dir"] or "logs")


def _fit_and_score(
    config: RunConfig,
    task: Task,
    data: GraphDataModule,
    folder: Path,
    hardware: devices.Hardware,
    identity: Identity,
    epochs_done: int,
    callbacks: Sequence[Callback],
    test: bool,
) -> dict[str, Any]:
    trainer, scores, kept = build_trainer(
        config, task, hardware, folder, epochs_done, callbacks, CheckpointIO(identity, data)
    )
    if epochs_done:
        log.info(f"Resuming after {epochs_done} epochs.")
    try:
        with lightning_errors():
            with compiled(task.network) if config["compile"] else nullcontext():
                trainer.fit(task, data, ckpt_path=folder / run_folder.LAST if epochs_done else None, weights_only=True)
            score_kept_epoch(trainer, task, data, scores, kept, test)
        if test:
            board.report(trainer, task, data, scores, folder, config)
        if test and trainer.is_global_zero:
            save_figure(curves(scores.history, task.criterion.headline, kept.epoch), folder / "curves")
    finally:
        memory.release()
        board.close(trainer)
    return summary.result(config, trainer, task, data, scores, kept, identity, test)
