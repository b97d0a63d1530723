"""One run, from flags to result.json."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from hoplight.config import Cli
from hoplight.data import GraphDataModule
from hoplight.data.columns import width
from hoplight.engine.ops import backend, memory
from hoplight.files import write_text
from hoplight.messages import log
from hoplight.models.check import check_layer
from hoplight.paths import new_folder
from hoplight.process import speaking
from hoplight.tasks import Task
from hoplight.tasks.checks import check_memory, check_mode
from hoplight.tasks.propagation import rescore
from hoplight.training import devices, summary
from hoplight.training.board import report
from hoplight.training.callbacks import Keeper, Resumable
from hoplight.training.checkpoint import load_weights, read_checkpoint
from hoplight.training.code import layer_hash
from hoplight.training.run_folder import LAST, claim, progress, write_config
from hoplight.training.trainer import build_trainer


def train(
    args: list[str], callbacks: Sequence[Callback] = (), verbose: bool = True, test: bool = True
) -> dict[str, Any]:
    """Train, or resume, and return what result.json holds plus the run's folder as "out"."""
    first = devices.is_first()
    with speaking(verbose and first):
        cli = Cli(args)
        for note in cli.options.outranked:
            log.info(note)
        hardware = devices.choose_devices(cli.config.gpus, cli.config.trainer)
        task = _build_task(cli, hardware)
        if cli.config.out is not None:
            folder = Path(cli.config.out).expanduser()
        else:  # only rank 0 writes, and a new run has nothing for the others to read
            folder = new_folder(cli.name()) if first else Path("logs/.none")
        elements = cli.datamodule.nodes_per_step() * max(task.network.widths)
        with claim(folder) if first else nullcontext(), devices.few_threads(elements):
            result = _run(cli, task, folder, hardware, callbacks, test)
        if test:
            summary.announce(result, folder)
        return {**result, "out": str(folder)}


def _build_task(cli: Cli, hardware: devices.Hardware) -> Task:
    config, data = cli.config, cli.datamodule
    start = read_checkpoint(Path(config.ckpt_path).expanduser()) if config.ckpt_path else None
    if start:  # the weights only make sense on features encoded as they were
        data.spec = {**data.spec, **{key: start["hyper_parameters"]["spec"][key] for key in ("nodes", "edges")}}
    task = cli.instantiate_model(data.spec)
    world = hardware.ranks * config.trainer.num_nodes
    check_mode(task.network, data, world)
    check_memory(task.network, data, world, hardware.ranks, hardware.accelerator == "cuda")
    check_layer(task.network, width(task.spec["edges"]) if config.model.edge_features else 0)
    if start:
        load_weights(task, start, config.ckpt_path, "Give the --model options that it was trained with.")
    backend.use_triton = config.triton
    return task


def _run(
    cli: Cli, task: Task, folder: Path, hardware: devices.Hardware, callbacks: Sequence[Callback], test: bool
) -> dict[str, Any]:
    first = devices.is_first()
    data, config = cli.datamodule, cli.dump() | {"out": None}  # so that --config config.yaml makes a new run
    hashes = data.hashes() | {"layer_hash": layer_hash(task.hparams["layer"])}
    epochs_done, finished = progress(folder, config, hashes)
    if finished:
        log.info("This run has already finished.")
        return finished

    keeper = Keeper(folder, hashes, epochs_done)
    callbacks = [*callbacks, Resumable(cli.config.seed_everything)]
    trainer, board = build_trainer(cli.trainer_options(), hardware, folder, keeper, callbacks, cli.config.timeout)
    if first:
        (folder / "result.json").unlink(missing_ok=True)
        write_config(folder, config)
    summary.describe(data, task)
    if epochs_done:
        log.info(f"Resuming after {epochs_done} epochs.")
    try:
        trainer.fit(task, data, ckpt_path=folder / LAST if epochs_done else None, weights_only=True)
        _score_best(trainer, task, data, keeper, test)
        if test:
            report(task, data, folder, board, config)
    finally:
        memory.release()
        if board:
            board.close()
    if not test:  # a search's trial
        return {"metrics": task.scores, "metric": task.metric}
    result = summary.result(task, data, trainer, keeper.state, cli.config.seed_everything)
    if first:
        write_text(folder / "result.json", json.dumps(result, indent=2) + "\n")
    return result


def _score_best(trainer: Trainer, task: Task, data: GraphDataModule, keeper: Keeper, test: bool) -> None:
    """Go back to the best epoch, and test it once."""
    if keeper.state["weights"] is None:  # no epoch was asked for: score the weights as they are
        keeper.remember(task, None)
    keeper.write_best(trainer, task)
    task.load_state_dict(keeper.state["weights"])
    task.scores.clear()
    trainer.loggers = []  # the curves are complete
    trainer.validate(task, data, verbose=False)
    if test:
        trainer.test(task, data, verbose=False)
    task.to(trainer.strategy.root_device)  # the Trainer has moved it to the CPU
    if task.hparams["propagation"]:
        rescore(task, data, ["val", "test"] if test else ["val"])
