"""`hoplight export`: the model as one file, checked against `predict` before it is written."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.exporting.examples import Example, examples
from hoplight.exporting.manifest import manifest
from hoplight.exporting.model import Standalone
from hoplight.exporting.trace import cause_of, quietly, trace
from hoplight.files import refuse_foreign, replacing, write_text
from hoplight.messages import UserError, log, require
from hoplight.models.whole import arguments_for, model_name
from hoplight.tasks import Task
from hoplight.workflows.reopen import Request, reopen

TOLERANCE = 1e-5
Call = Callable[[dict[str, Tensor]], Tensor]


def export(request: Request, out: Path) -> Path:
    as_onnx, beside = out.suffix.lower() == ".onnx", out.with_suffix(".json")
    if not (as_onnx or out.suffix == ".pt2"):
        raise UserError(f"--out is {out}. Give a name that ends in .pt2, for torch.export, or in .onnx.")
    for module in ("onnxscript", "onnxruntime") if as_onnx else ():
        require(module, "onnx")
    refuse_foreign(out.parent, [out.name, beside.name])
    _refuse_unsupported(request.checkpoint["hyper_parameters"])
    task, data = reopen(request)
    task.requires_grad_(False)
    rows = _input_rows(task, data, request.checkpoint.get("inputs"))
    model = Standalone(task, list(rows), _gives_node_rows(task, data)).eval()
    checks = examples(task, data, model)
    try:
        with quietly():
            program = trace(model, checks[0].inputs)
            content, call = _as_onnx(program, model.names) if as_onnx else _as_pt2(program)
            error = max(_error(call(example.inputs), example, task) for example in checks)
    except Exception as failure:
        raise UserError(
            f"{model_name(task.network)} cannot be exported: {cause_of(failure)}. "
            "See docs/sharing.md for what a model may do; HOPLIGHT_DEBUG=1 shows torch's whole report."
        ) from failure
    if not error <= TOLERANCE:
        raise UserError(
            f"{model_name(task.network)} cannot be exported: the program would differ from predict by {error:.1g}. "
            "Check for code that depends on a size or a value, or for a task that replaces forward."
        )
    with replacing(out, report=True) as file:
        file.write(content)
    write_text(beside, json.dumps(manifest(model, checks[0].inputs, rows), indent=1) + "\n", report=True)
    log.info(f"Wrote {out}, which takes {', '.join(model.names)}, and its description in {beside}.")
    log.info(f"On {len(checks)} inputs of different sizes it is within {max(error, 1e-9):.0e} of predict.")
    if getattr(task.network, "label_inputs", False):
        log.info("It is shown no labels, so it predicts as the run does on a new graph, and not as on its own.")
    return out


def _refuse_unsupported(options: dict[str, Any]) -> None:
    cause = None
    if options["spec"]["level"] == "pair":
        cause = "its decoder looks pairs up in the whole graph. hoplight predict --embeddings writes the nodes' vectors"
    elif options.get("propagation"):
        cause = "it spreads its training labels over its own graph. Export a run without --model.propagation"
    elif options["spec"].get("pre_transform"):
        cause = "its --data.pre_transform is Python code. Put the transform's results into the data, and train on that"
    if cause:
        raise UserError(f"This run cannot be exported: {cause}.")


def _input_rows(task: Task, data: GraphDataModule, read: list[str] | None) -> dict[str, str]:
    """The inputs in order, and what each has a row for. `read` are the attributes that the model is known to read."""
    spec, encoded = task.spec, data.encoded()
    rows = {"x": "nodes", "edge_index": "edges"} | ({"batch": "nodes"} if spec["level"] == "graph" else {})
    present = {*encoded.graph.entries, *encoded.attributes} - {"count", "graph_features", *rows}
    for name in sorted(present if read is None else present & {*read, *spec.get("node_inputs", [])}):
        rows[name] = "edges" if name.startswith("edge_") else "nodes" if name in encoded.node_attributes() else "graphs"
    if "graphs" in spec:
        rows["graph_features"] = "graphs"
    return rows | ({"descriptors": "graphs", "fingerprint": "graphs"} if "descriptors" in spec else {})


@torch.no_grad()
def _gives_node_rows(task: Task, data: GraphDataModule) -> bool:
    """Whether a model leaves the pooling of a batch to us."""
    if data.dataset.graph_ptr is None:
        return False
    largest = data.dataset.graph_ptr.diff().argmax()[None]
    (batch,) = data.loader(largest, model=task)
    out = task.network(**arguments_for(task.network, batch))
    return out.dim() > 0 and len(out) > 1


def _as_pt2(program: Any) -> tuple[bytes, Call]:
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: loaded(*inputs.values())


def _as_onnx(program: Any, names: list[str]) -> tuple[bytes, Call]:
    import onnxruntime

    converted: Any = torch.onnx.export(program, input_names=names, output_names=["prediction"], verbose=False)
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: torch.tensor(session.run(None, {k: v.numpy() for k, v in inputs.items()})[0])


def _error(out: Tensor, example: Example, task: Task) -> float:
    """Relative to the target's size where that is above 1, because float32 holds only seven digits."""
    if out.shape != example.expected.shape:
        return torch.inf
    scale = torch.maximum(example.expected.abs(), task.objective.std).clamp(min=1)
    return float(((out.detach() - example.expected).abs() / scale).nan_to_num(torch.inf).max())
