"""`hoplight tune`: Optuna over any option. Trials never run the test, so they see validation scores only."""

import math
import shlex
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from hoplight.config import Cli
from hoplight.files import write_text
from hoplight.messages import UserError, log, require
from hoplight.paths import new_folder
from hoplight.presets import find, read_yaml, to_args
from hoplight.process import speaking
from hoplight.run import train
from hoplight.tasks.objectives import LOWER_IS_BETTER
from hoplight.training.callbacks import ByEpoch
from hoplight.training.summary import score
from hoplight.workflows.flags import take
from hoplight.workflows.plan import fix_plan
from hoplight.workflows.workers import count_workers, one_device, spread, stand_alone

Space = dict[str, Any]
OFF_LIMITS = ("data.fold", "data.split", "seed_everything", "model.metric")  # scores would not be comparable


def tune(args: list[str]) -> Path:
    own, flags = take(args, trials=40, search=str, out=Path, workers=int, gpus=int)
    stand_alone()
    with speaking():
        cli = Cli(flags)
        space = read_space(own["search"], cli, flags)
        out = (own["out"] or new_folder(f"tune-{cli.name()}")).expanduser()
        fix_plan(out, cli, space=space)
        workers = min(count_workers(own["workers"], own["gpus"], [cli]), own["trials"])
        log.info(f"Searching {', '.join(space)} in {own['trials']} trials, on {workers} worker(s).")
        study = Study(out, one_device(own["gpus"], flags), space, cli.config.seed_everything)
        spread(lambda: study.work(own["trials"]), workers, own["gpus"])
        study.work(own["trials"])  # in case every worker was killed
        best = study.best()
        config = Cli([*flags, *to_args(best.params)]).dump()
        write_text(out / "best.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        chosen = shlex.join(to_args(best.params)) or "the options as given"
        log.info(f"Best: trial {best.number}, {best.user_attrs['score']}, with {chosen}.")
        log.info(
            "That score was selected, so it is optimistic. Next: "
            f"hoplight train --config {shlex.quote(str(out / 'best.yaml'))}"
        )
        return out / "best.yaml"


def read_space(name: str | None, cli: Cli, flags: list[str]) -> Space:
    """A space from configs/search/ or a file, less the options that the command line fixes."""
    require("optuna", "tune")
    path = find("search", name or cli.datamodule.spec["level"])
    fixed = {key for key, _ in cli.options.flags} | (
        {"model.lr", "model.weight_decay"} if cli.config.get("optimizer") else set()
    )
    space = {key: values for key, values in read_yaml(path).items() if key not in fixed}
    if cli.datamodule.fanout:
        space.pop("model.num_layers", None)  # the fan-out fixes it
    if not space:
        raise UserError(f"{path} leaves nothing to search. Add an option to it, or give fewer on the command line.")
    for key, values in space.items():
        if key.startswith(OFF_LIMITS):
            raise UserError(f"{path}: trials that differ in {key} cannot be compared. Take it out.")
        try:
            distribution(values)
        except (TypeError, ValueError, KeyError) as error:
            raise UserError(
                f"{path}: {key} is not a list of choices or {{low, high, log}} ({error}). Correct it."
            ) from None
    example = {key: values[0] if isinstance(values, list) else values["low"] for key, values in space.items()}
    try:
        Cli([*flags, *to_args(example)])
    except UserError as error:
        raise UserError(str(error).replace("the command line", str(path))) from None
    return space


def distribution(values: Any) -> Any:
    from optuna import distributions

    if isinstance(values, list):  # as the text of a flag, so that lists and mappings can be choices too
        return distributions.CategoricalDistribution([to_args({"": value})[0][3:] for value in values])
    if isinstance(values["low"], int) and isinstance(values["high"], int):
        return distributions.IntDistribution(**values)
    return distributions.FloatDistribution(**values | {end: float(values[end]) for end in ("low", "high")})


class Study:
    """A search in a folder. Any number of processes, on any machines that share the folder, can work on it."""

    def __init__(self, folder: Path, flags: list[str], space: Space, seed: int) -> None:
        self.folder, self.flags, self.space, self.seed = folder, flags, space, seed
        (folder / "trials").mkdir(parents=True, exist_ok=True)

    def open(self, seed: int = 0) -> Any:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        lock: Any = FileLock(self.folder / ".journal.lock")  # unlike Optuna's own, it dies with its holder
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self.folder / "study.log"), lock)),
            sampler=optuna.samplers.TPESampler(seed=seed % 2**32),
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=3),
            study_name="hoplight",
            direction="maximize",
            load_if_exists=True,
        )

    def work(self, trials: int) -> None:
        """Return when that many trials have ended, whoever ran them."""
        while True:
            with FileLock(self.folder / ".ask.lock"):
                study, running = self.open(), []
                for trial in study.trials:
                    if trial.state.name == "RUNNING" and not self.recover(study, trial):
                        running.append(trial.number)
                counted = sum(t.state.name not in ("WAITING", "FAIL") or "error" in t.user_attrs for t in study.trials)
                if more := counted < trials:
                    study = self.open(self.seed + counted)
                    # The first trial is the options as given, so the search has them to beat.
                    trial = study.ask({key: distribution(values) for key, values in self.space.items() if counted})
                    held = self.lock(trial.number).acquire()
            if more:
                with held:
                    self.run(study, trial)
            elif running:
                with self.lock(running[0]):
                    pass
            else:
                return

    def lock(self, number: int) -> FileLock:
        return FileLock(self.folder / f"trials/.{number}.lock")

    def recover(self, study: Any, trial: Any) -> bool:
        """If nobody holds a running trial, its process died: queue its options again."""
        try:
            with self.lock(trial.number).acquire(timeout=0):
                if study.trials[trial.number].state.name == "RUNNING":
                    study.tell(trial.number, state=type(trial.state).FAIL)
                    if trial.params:
                        study.enqueue_trial(trial.params)
                return True
        except Timeout:
            return False

    def run(self, study: Any, trial: Any) -> None:
        from optuna import TrialPruned
        from optuna.trial import TrialState

        args = [*self.flags, *to_args(trial.params), f"--out={self.folder / 'trials' / str(trial.number)}"]
        try:
            result = train(args, [Prune(trial)], verbose=False, test=False)
        except TrialPruned:
            outcome = "pruned"
            study.tell(trial, state=TrialState.PRUNED)
        except Exception as error:  # such as a learning rate that diverges: the search goes on
            trial.set_user_attr("error", str(error))
            outcome = f"failed: {error}"
            study.tell(trial, state=TrialState.FAIL)
        else:
            name = f"val/{result['metric']}"
            trial.set_user_attr("score", outcome := f"{name} {score(result['metrics'][name])}")
            study.tell(trial, merit(result["metric"], result["metrics"]))
        log.info(f"trial {trial.number}: {outcome}")

    def best(self) -> Any:
        trials = self.open().trials
        if finished := [trial for trial in trials if trial.state.name == "COMPLETE"]:
            return max(finished, key=lambda trial: trial.value)
        causes = [trial.user_attrs["error"] for trial in trials if "error" in trial.user_attrs]
        raise UserError(f"No trial in {self.folder} finished. {causes[0] if causes else 'Run the command again.'}")


def merit(metric: str, scores: dict[str, Any]) -> float:
    """Higher is better. The validation loss only breaks ties."""
    value = scores[f"val/{metric}"] or 0.0
    return -value if metric in LOWER_IS_BETTER else value - 1e-6 * scores["val/loss"]


class Prune(ByEpoch):
    """Reports the best score so far at each tenth of the run, and stops a trial that lags the median."""

    def __init__(self, trial: Any) -> None:
        self.trial, self.best, self.tenth = trial, -math.inf, 0

    def on_validation_end(self, trainer: Any, task: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self.best = max(self.best, merit(task.metric, task.scores))
        if self.tenth < (tenth := 10 * (trainer.current_epoch + 1) // trainer.max_epochs) < 10:
            self.tenth = tenth
            self.trial.report(self.best, tenth)
            if self.trial.should_prune():
                raise require("optuna", "tune").TrialPruned
