"""`hoplight explain`: JSON, a figure, and the same figure in the run's TensorBoard."""

import json
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from hoplight.explaining.draw import draw_item, draw_patterns
from hoplight.explaining.item import explain_item
from hoplight.explaining.patterns import class_patterns, node_types
from hoplight.files import refuse_foreign, write_text
from hoplight.messages import UserError, log
from hoplight.paths import safe_name
from hoplight.training import format1
from hoplight.training.checkpoint import restore
from hoplight.training.devices import few_threads
from hoplight.training.figures import pixels, save_figure
from hoplight.workflows.reopen import Request, reopen

MAX_NODES = 16


def explain(
    request: Request, item: str | None, max_nodes: int, top: int, out: Path | None, seed_everything: int
) -> list[dict[str, Any]]:
    if request.checkpoint["hyper_parameters"]["spec"]["level"] == "pair":
        raise UserError("Links cannot be explained. Give a run that predicts for nodes or graphs.")
    if max_nodes > MAX_NODES:
        raise UserError(f"--max_nodes is {max_nodes}. Give 1 to {MAX_NODES}.")
    name = "explanations" if item is None else f"item-{safe_name(item)}"
    out = (out or (request.folder or Path()) / "explain").expanduser()
    refuse_foreign(out, [f"{name}.{suffix}" for suffix in ("json", "png", "pdf")], format1.explained_in(out))
    if item is None:
        node_types(
            restore(request.checkpoint, request.run, request.allow_edits)
        )  # If it cannot be done, this says so before the reading.
    task, data = reopen(request)
    task.float().requires_grad_(False)
    torch.manual_seed(seed_everything)
    if item is None:
        with few_threads(0):  # On graphs this small more gain nothing, and stall on a busy machine.
            found = class_patterns(task, data, max_nodes, top)
        figure = draw_patterns(found)
    else:
        found = [explain_item(task, data, item)]
        figure = draw_item(found[0])

    entries = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in found)
    write_text(out / f"{name}.json", f"[\n{entries}\n]\n", report=True)
    save_figure(figure, out / name, dpi=150, report=True)
    with SummaryWriter(out) as writer:
        writer.add_image(f"explain/{name}", pixels(figure), dataformats="HWC")
    best_of_each_class = {entry["class"]: entry for entry in reversed(found)}
    for entry in best_of_each_class.values():
        number = f"{entry['value']:.4g}" if "value" in entry else f"probability {entry['probability']:.3f}"
        log.info(f"{entry['class']}: {number}, {len(entry['nodes'])} nodes, {len(entry['edges'])} edges")
    log.info(f"Wrote {name}.json, .png and .pdf in {out}")
    return found
