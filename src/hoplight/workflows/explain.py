"""`hoplight explain`: JSON, a figure, and the same figure in the run's TensorBoard."""

import json
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from hoplight.explaining.draw import draw_item, draw_patterns
from hoplight.explaining.item import explain_item
from hoplight.explaining.patterns import class_patterns, node_types
from hoplight.files import write_text
from hoplight.messages import UserError, log
from hoplight.paths import run_folder, safe_name
from hoplight.process import speaking
from hoplight.training.board import pixels, save_figure
from hoplight.training.checkpoint import load
from hoplight.training.devices import few_threads
from hoplight.workflows.flags import take_run
from hoplight.workflows.reopen import reopen

MAX_NODES = 16


def explain(args: list[str]) -> list[dict[str, Any]]:
    run, own, flags = take_run("explain", args, out=Path, item=str, max_nodes=6, top=3, seed_everything=0)
    if own["max_nodes"] > MAX_NODES:
        raise UserError(f"--max_nodes is {own['max_nodes']}. Give 1 to {MAX_NODES}.")
    with speaking():
        if own["item"] is None:
            node_types(load(run))  # say why not before the data is read
        task, data = reopen(run, flags)
        task.float().requires_grad_(False)
        torch.manual_seed(own["seed_everything"])
        if own["item"] is None:
            with few_threads(0):  # on graphs this small more gain nothing, and stall on a busy machine
                name, found = "explanations", class_patterns(task, data, own["max_nodes"], own["top"])
            figure = draw_patterns(found)
        else:
            name, found = f"item-{safe_name(own['item'])}", [explain_item(task, data, own["item"])]
            figure = draw_item(found[0])

        out = (own["out"] or run_folder(run) / "explain").expanduser()
        write_text(
            out / f"{name}.json", "[\n" + ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in found) + "\n]\n"
        )
        for suffix in "png", "pdf":
            save_figure(figure, out / f"{name}.{suffix}", dpi=150)
        with SummaryWriter(out) as writer:
            writer.add_image(f"explain/{name}", pixels(figure), dataformats="HWC")
        for entry in {entry["class"]: entry for entry in reversed(found)}.values():
            number = f"{entry['value']:.4g}" if "value" in entry else f"probability {entry['probability']:.3f}"
            log.info(f"{entry['class']}: {number}, {len(entry['nodes'])} nodes, {len(entry['edges'])} edges")
        log.info(f"Wrote {name}.json, .png and .pdf in {out}")
        return found
