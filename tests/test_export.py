"""`hoplight export`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import train
from torch_geometric.data import Batch, Data

import hoplight
from hoplight.data.dataset import merge_edges
from hoplight.exporting.inputs import clean_edges
from hoplight.messages import UserError

COLLEAGUE = """
import sys, torch
sys.modules.update(hoplight=None, torch_geometric=None)
model = torch.export.load("model.pt2").module()
torch.save([model(*inputs) for inputs in torch.load("inputs.pt")], "outputs.pt")
"""


class Branching(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        if x.sum() > 0:
            x = x / 2
        return self.lin(x)


def test_a_program_runs_without_us_on_any_number_of_graphs():
    train(model="custom.Net", out="run")
    hoplight.export("run", out="model.pt2")
    sizes = (9, 12), (1, 0), (30, 70)
    graphs = [Data(torch.eye(7)[torch.randint(7, [n])], torch.randint(n, (2, edges))) for n, edges in sizes]
    batches = [Batch.from_data_list(part) for part in (graphs, graphs[1:2])]
    torch.save([(batch.x, batch.edge_index, batch.batch) for batch in batches], "inputs.pt")
    assert subprocess.run([sys.executable, "-c", COLLEAGUE], capture_output=True).stderr == b""
    assert json.loads(Path("model.json").read_text())["classes"] == ["non-mutagenic", "mutagenic"]
    expected = hoplight.load("run")(batches[0]).softmax(1).detach()
    assert np.allclose(torch.cat(torch.load("outputs.pt")), expected[[0, 1, 2, 1]], atol=1e-5, rtol=0)


def test_onnx_scales_the_features_and_gives_the_targets_units():
    graph = samples.communities()
    ids, x, weight = np.arange(60), 50 * graph.x[:, :1].numpy() + 300, torch.rand(graph.num_edges).numpy()
    nodes = [
        ["id", "size", "kind", "price"],
        *zip(ids, x[:, 0], ["a", "b"] * 30, 9 * graph.x[:, 1].numpy(), strict=True),
    ]
    edges = [["source", "target", "weight"], *zip(*graph.edge_index.tolist(), weight, strict=True)]
    files = {f"data.{name}": path for name, path in samples.tables(nodes, edges).items()}
    train("--data=table", "--data.target=price", model="gcn", out="run", **files)
    hoplight.export("run", out="model.onnx")
    assert json.loads(Path("model.json").read_text())["inputs"]["x"]["columns"] == ["size", "kind=a", "kind=b"]
    inputs = {"x": np.hstack([x, np.eye(2, dtype="float32")[ids % 2]]), "edge_index": graph.edge_index.numpy()}
    (out,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs | {"edge_weight": weight})
    assert np.allclose(out[:, 0], hoplight.predict("run")["prediction"], atol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 3))), st.booleans(), st.booleans())
def test_edges_are_cleaned_as_in_training(listed, directed, weighted):
    edges = torch.tensor(listed, dtype=torch.long).view(-1, 3).T
    weight = edges[2].float() if weighted else None
    ours, theirs = clean_edges(edges[:2], 5, directed, weight), merge_edges(edges[:2], 5, directed, weight, True, [])
    assert sorted(torch.vstack(ours).T.tolist()) == sorted(torch.vstack(theirs).T.tolist())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model=test_export.Branching"], r"depends on the values.*if x.sum\(\) > 0"),
        (["--model=grand"], "such as data.graph"),
        (["--task=link"], "decoder"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_cause(flags, cause):
    train("--data=npz", f"--data.path={samples.npz()}", *flags, out="run")
    with pytest.raises(UserError, match=cause):
        hoplight.export("run", out="model.pt2")
    assert not list(Path().glob("model.*"))
