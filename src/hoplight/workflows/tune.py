"""`hoplight tune`: Optuna over any option. Trials never run the test, so they see validation scores only."""

import shlex
from dataclasses import replace
from pathlib import Path

from hoplight.config import RunConfig, as_typed
from hoplight.files import refuse_foreign, write_text
from hoplight.messages import log
from hoplight.paths import new_folder
from hoplight.training.build import build_data, build_task
from hoplight.training.identity import Identity
from hoplight.training.run_folder import keep_arrays
from hoplight.training.stored_splits import store_splits, with_recalled_split
from hoplight.training.summary import describe_data
from hoplight.workflows.plan import fix_plan
from hoplight.workflows.study import Space, Study
from hoplight.workflows.workers import count_workers, in_worker, spread


def tune(config: RunConfig, space: Space, trials: int, out: Path | None, workers: int | None, gpus: int | None) -> Path:
    out = (out or new_folder(f"tune-{config.data_name}-{config.model_name}")).expanduser()
    data, task = build_task(config, with_recalled_split(out, build_data(config)))
    describe_data(data)
    refuse_foreign(out, ["best.yaml"], all_ours=(out / "study.log").exists() and (out / "plan.yaml").exists())
    identity = Identity.of(config, data, task)
    fix_plan(out, replace(identity, options=identity.options | {"space": space.ranges}), config["allow_edits"])
    store_splits(out, data, {data.fold: data.split})
    arrays = keep_arrays(config, out)
    workers = min(count_workers(workers, gpus, [(task, data)]), trials)
    log.info(f"Searching {', '.join(space.ranges)} in {trials} trials, on {workers} worker(s).")
    study = Study(out, space, in_worker(gpus) | arrays, config["seed_everything"], data.split)
    spread(lambda: study.work(trials), workers, gpus)
    study.work(trials)  # Every worker may have been killed.

    best, path = study.best(), out / "best.yaml"
    write_text(path, space.configure(best.params).replace({"allow_edits": False} | arrays).to_yaml(out), report=True)
    chosen = shlex.join(f"--{key}={as_typed(value)}" for key, value in best.params.items()) or "the options as given"
    log.info(f"Best: trial {best.number}, {best.user_attrs['score']}, with {chosen}.")
    log.info(f"That score was selected, so it is optimistic. Next: hoplight train --config {shlex.quote(str(path))}")
    return path
