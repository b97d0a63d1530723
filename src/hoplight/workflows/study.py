"""An Optuna study in a folder, and the trials that it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hoplight.config import RunConfig, as_typed
from hoplight.data.splits import Split
from hoplight.messages import UserError, log, require, silence
from hoplight.run import train
from hoplight.tasks.callback import LeanCallback
from hoplight.training.best_and_last import BestAndLast
from hoplight.training.summary import score


@dataclass(frozen=True)
class Space:
    ranges: dict[str, Any]  # For each option, a list of choices or {low, high, log}.
    configure: Callable[[dict[str, Any]], RunConfig]  # The options of the trial that has these values.


def distribution(values: Any) -> Any:
    from optuna import distributions

    if isinstance(values, list):  # As text, lists and mappings can be choices too.
        return distributions.CategoricalDistribution([as_typed(value) for value in values])
    if isinstance(values["low"], int) and isinstance(values["high"], int):
        return distributions.IntDistribution(**values)
    return distributions.FloatDistribution(**values | {end: float(values[end]) for end in ("low", "high")})


class Study:
    """A search in a folder. Any number of processes, on any machines that share the folder, can work on it."""

    def __init__(
        self, folder: Path, space: Space, changes: dict[str, Any], seed: int, split: Split | None = None
    ) -> None:
        """`changes` are made to every trial's options."""
        self.folder, self.space, self.changes, self.seed = folder, space, changes, seed
        self.split = split
        (folder / "trials").mkdir(parents=True, exist_ok=True)

    def open(self, seed: int = 0) -> Any:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        lock: Any = FileLock(self.folder / ".journal.lock")  # Unlike Optuna's own, it dies with its holder.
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
                    ranges = self.space.ranges if counted else {}
                    trial = study.ask({key: distribution(values) for key, values in ranges.items()})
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

        changes, watcher = self.changes | {"out": str(self.folder / "trials" / str(trial.number))}, Prune(trial)
        try:
            with silence():
                result = train(
                    self.space.configure(trial.params).replace(changes), [watcher], test=False, split=self.split
                )
            name = watcher.criterion.key(result["metrics"])
            value = merit(watcher.criterion.merit(result["metrics"]))
        except TrialPruned:
            outcome = "pruned"
            study.tell(trial, state=TrialState.PRUNED)
        except Exception as error:  # A learning rate may diverge, for one. The search goes on.
            trial.set_user_attr("error", str(error))
            outcome = f"failed: {error}"
            study.tell(trial, state=TrialState.FAIL)
        else:
            trial.set_user_attr("score", outcome := f"{name} {score(result['metrics'][name])}")
            study.tell(trial, value)
        log.info(f"trial {trial.number}: {outcome}")

    def best(self) -> Any:
        trials = self.open().trials
        if finished := [trial for trial in trials if trial.state.name == "COMPLETE"]:
            return max(finished, key=lambda trial: trial.value)
        causes = [trial.user_attrs["error"] for trial in trials if "error" in trial.user_attrs]
        raise UserError(f"No trial in {self.folder} finished. {causes[0] if causes else 'Run the command again.'}")


def merit(score_and_tiebreak: list[float]) -> float:
    """As one number, as Optuna needs it."""
    return score_and_tiebreak[0] + 1e-6 * score_and_tiebreak[1]


class Prune(LeanCallback):
    """Reports the best score so far at each tenth of the run, and stops a trial that lags the median."""

    def __init__(self, trial: Any) -> None:
        self.trial, self.tenth = trial, 0

    def setup(self, trainer: Any, task: Any, stage: str) -> None:
        self.criterion = task.criterion
        self.kept = next(callback for callback in trainer.callbacks if isinstance(callback, BestAndLast))

    def on_train_epoch_start(self, trainer: Any, task: Any) -> None:
        tenth = 10 * trainer.current_epoch // trainer.max_epochs if trainer.max_epochs > 0 else 0
        if self.tenth < tenth < 10 and self.kept.merit:
            self.tenth = tenth
            self.trial.report(merit(self.kept.merit), tenth)
            if self.trial.should_prune():
                raise require("optuna", "tune").TrialPruned
