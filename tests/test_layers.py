"""Every layer in configs/model against its own definition, and ours against PyG's."""

import pytest
import samples
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from hoplight.engine.batch import GraphData
from hoplight.engine.ops import backend, memory
from hoplight.engine.ops.sparse import Csr
from hoplight.graph import Graph
from hoplight.messages import UserError
from hoplight.models import GATLayer, GATv2Layer, GCNLayer, GINLayer, SAGELayer, Stack, TransformerLayer
from hoplight.models.check import check_layers
from hoplight.names import name_of, resolve

NODES = 12
LAYERS = [resolve(path, "layer") for path in samples.LAYERS.values()]
node = st.integers(0, NODES - 2)  # directed, with loops and repeats; the last node is always isolated
edge_lists = st.lists(st.tuples(node, node), max_size=40)
HUB = [(other % 11, 0) for other in range(300)]


def index_of(pairs):
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


def stack(layer, inputs, hidden, outputs, **options):
    return Stack(inputs, outputs, layer=name_of(layer), hidden_channels=hidden, **options)


def on(graph, x):
    return GraphData.lazy({"x": lambda: x}, graph)


def prepared(index, x, constant):
    return on(Graph.from_edges(index, len(x)).to(x.device, x.dtype, x if constant else None), x)


def randomised(module):
    for weight in module.parameters():
        weight.data.normal_(std=0.5)
    return module.double()


def assert_same(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, rtol=1e-9, atol=1e-9)
    probe = torch.randn_like(ours)
    gradients = (torch.autograd.grad(out, inputs, probe, retain_graph=True) for out in (ours, expected))
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-8)


def twin(name, width, out):
    """One of our layers, and PyG's with the very same parameters."""
    if name == "gcn":
        ours, theirs = randomised(GCNLayer(width, out)), pyg.GCNConv(width, out)
        theirs.lin.weight, theirs.bias = ours.lin.weight, ours.bias
    elif name == "sage":
        ours, theirs = randomised(SAGELayer(width, out)), pyg.SAGEConv(width, out, normalize=True)
        ours.lin_r.bias.data.zero_()
        ours.lin_r.bias.requires_grad = False
        theirs.lin_l.weight, theirs.lin_l.bias, theirs.lin_r.weight = (
            ours.lin_r.weight,
            ours.lin_l.bias,
            ours.lin_l.weight,
        )
    elif name.startswith(("gatv2", "transformer")):
        layer, conv = (GATv2Layer, pyg.GATv2Conv) if "gatv2" in name else (TransformerLayer, pyg.TransformerConv)
        ours, theirs = randomised(layer(width, out, 3, "mean" not in name)), conv(width, out, 3, "mean" not in name)
        theirs.load_state_dict(dict(ours.named_parameters()), assign=True)
    elif name.startswith("gat"):
        ours, theirs = randomised(GATLayer(width, out, 3, name == "gat")), pyg.GATConv(width, out, 3, name == "gat")
        theirs.lin.weight, theirs.bias = ours.lin.weight, ours.bias
        theirs.att_src, theirs.att_dst = ours.att_src, ours.att_dst
    else:
        ours, theirs = (
            randomised(GINLayer(width, out, train_eps=True)),
            pyg.GINConv(torch.nn.Identity(), train_eps=True),
        )
        theirs.nn, theirs.eps = torch.nn.Sequential(ours.lin_in, torch.nn.ReLU(), ours.lin_out), ours.eps
    return ours, theirs


@pytest.mark.parametrize("widths", [(3, 5), (40, 2)])
@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gat-mean", "gin", "gatv2", "gatv2-mean", "transformer"])
@given(edge_lists)
@example([])
@example(HUB)
def test_both_paths_match_pyg(name, widths, pairs):
    (ours, theirs), index = twin(name, *widths), index_of(pairs)
    x = torch.randn(NODES, widths[0], dtype=torch.float64, requires_grad=True)
    inputs = [x, *(weight for weight in ours.parameters() if weight.requires_grad)]
    for graph in index, Graph.from_edges(index, NODES):
        assert_same(ours(x, graph), theirs(x, index), inputs)


@given(edge_lists)
def test_edge_weights_and_features_match_pyg(pairs):
    index, x = index_of(sorted(set(pairs))), torch.randn(NODES, 3, dtype=torch.float64, requires_grad=True)
    weight, attr = torch.rand(index.size(1)).double() + 0.1, torch.randn(index.size(1), 2).double()
    graph, (ours, theirs) = Graph.from_edges(index, NODES, weight, attr), twin("gcn", 3, 4)
    gin, gine = randomised(GINLayer(3, 4, edge_dim=2)), pyg.GINEConv(torch.nn.Linear(3, 3), edge_dim=2)
    gine.nn, gine.lin = torch.nn.Sequential(gin.lin_in, torch.nn.ReLU(), gin.lin_out), gin.lin_edge
    for form in index, graph:
        assert_same(ours(x, form, weight), theirs(x, index, weight), [x])
        assert_same(gin(x, form, attr), gine(x, index, attr), [x])


@pytest.mark.parametrize("normalize", [True, False])
@given(edge_lists)
def test_sage_is_its_formula(normalize, pairs):
    layer, index = randomised(SAGELayer(4, 3, normalize)), index_of(pairs)
    x = torch.randn(NODES, 4, dtype=torch.float64, requires_grad=True)
    counts = x.new_zeros(NODES, NODES).index_put_((index[1], index[0]), x.new_ones(()), accumulate=True)
    left, right = (F.linear(x, lin.weight, lin.bias) for lin in (layer.lin_l, layer.lin_r))
    expected = left + counts / counts.sum(1, keepdim=True).clamp(min=1) @ right
    for graph in index, Graph.from_edges(index, NODES):
        assert_same(layer(x, graph), F.normalize(expected) if normalize else expected, [x, *layer.parameters()])


@pytest.mark.parametrize("form", ["plain", "constant", "sparse", "large"])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_fast_path_is_the_definition(layer, form, monkeypatch):
    network = randomised(stack(layer, 140, [8, 12], 3, norm="batch", residual=True, heads=2))
    index, x = torch.randint(50, (2, 200)), (torch.randn(50, 140).double() - (2 if form == "sparse" else 0)).relu()
    expected = network(Data(x, index))
    for block in network.blocks[:-1]:  # The backward pass of `expected` still needs the old ones.
        block.norm.running_mean = block.norm.running_mean.clone()
        block.norm.running_var = block.norm.running_var.clone()
    if form == "large":
        as_if_large(monkeypatch)
    data = prepared(index, x, constant=form in ("constant", "sparse"))
    assert isinstance(data.graph.sparse_if_possible(x), Csr) == (form == "sparse")
    for _ in range(2):
        assert_same(network(data), expected, list(network.parameters()))


def as_if_large(monkeypatch):
    """Numba, slabs and recycled memory."""
    monkeypatch.setattr(backend, "LARGE", 0)
    monkeypatch.setattr(memory, "SMALLEST", 1)
    monkeypatch.setattr("hoplight.engine.ops.cpu.products.SLAB", 100)
    monkeypatch.setattr("hoplight.engine.ops.dense.SLAB", 100)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("norm", ["batch", "layer"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_gradient_penalty_is_the_same_on_large_tensors(layer, norm, training, monkeypatch):
    network = randomised(stack(layer, 5, [8, 6], 3, norm=norm, residual=True, heads=2)).train(training)
    index, x = torch.randint(30, (2, 120)), torch.randn(30, 5, dtype=torch.float64, requires_grad=True)

    def gradients(data):
        (slope,) = torch.autograd.grad(network(data).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(network.parameters()), materialize_grads=True)

    expected = gradients(Data(x, index))
    as_if_large(monkeypatch)
    torch.testing.assert_close(gradients(prepared(index, x, constant=False)), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("layer", LAYERS)
def test_no_tensor_is_edges_by_features(layer, monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    monkeypatch.setattr("hoplight.engine.ops.edges.CHUNK", 4096)
    network, graph = stack(layer, 32, [32], 32, heads=2), Graph.from_edges(torch.randint(50, (2, 2000)), 50)
    with Largest() as largest:
        network(on(graph, torch.randn(50, 32))).sum().backward()
    assert 0 < largest.size < 2000 * 4


@pytest.mark.parametrize("pooling", ["mean", "sum", "max"])
def test_a_graph_is_the_same_in_any_batch_and_an_empty_one_keeps_its_row(pooling):
    network = stack(GCNLayer, 3, [4], 2, level="graph", pooling=pooling, dropout=0.5, norm="batch").eval()
    graphs = [Data(torch.randn(size, 3), torch.randint(max(size, 1), (2, size))) for size in (2, 9, 0)]
    batch = Batch.from_data_list(graphs)
    together = network(batch, embeddings=True)
    nodes = network.hop(0, graphs[1].x, {"edge_index": graphs[1].edge_index}, None)
    torch.testing.assert_close(together[1], {"mean": nodes.mean, "sum": nodes.sum, "max": nodes.amax}[pooling](0))
    assert together[2].tolist() == [0, 0, 0, 0]


def test_logits_are_never_normalised():
    network = stack(SAGELayer, 3, [4], 2, layer_args={"normalize": True})
    assert [block.layer.normalize for block in network.blocks] == [True, False]


PYG = {
    "ChebConv": {"K": 2},
    "APPNP": {"K": 2, "alpha": 0.1},
    "GatedGraphConv": {"num_layers": 1},
    "SSGConv": {"alpha": 0.1},
}
PLAIN = "GCNConv SAGEConv GATConv GATv2Conv GINConv EdgeConv TransformerConv GraphConv TAGConv SGConv ARMAConv"
PLAIN += (
    " LEConv GENConv ResGatedGraphConv FeaStConv AGNNConv LGConv ClusterGCNConv MFConv FiLMConv GeneralConv GPSConv"
)


@pytest.mark.parametrize("name", [*PYG, *PLAIN.split()])
def test_pyg_convolutions_by_import_path(name):
    network = stack(getattr(pyg, name), 5, [8], 3, heads=2, layer_args=PYG.get(name))
    check_layers(network, 0)
    assert network(prepared(torch.randint(6, (2, 9)), torch.randn(6, 5), constant=False)).shape == (6, 3)


@pytest.mark.parametrize("parent", [GCNLayer, SAGELayer, GINLayer])
@pytest.mark.parametrize("how", ["subclass", "hook", "hook on a part"])
def test_a_changed_step_is_never_skipped(parent, how):
    def update(self, inputs):
        return inputs.tanh()

    changed = type(f"Changed{parent.__name__}", (parent,), {"update": update})
    network = randomised(stack(changed if how == "subclass" else parent, 4, [4], 2))
    x, index = torch.randn(NODES, 4).double(), torch.randint(NODES, (2, 30))
    layer = network.blocks[0].layer
    if how == "hook":
        layer.register_message_forward_hook(lambda _, __, out: 2 * out)
    for part in layer.children() if how == "hook on a part" else ():
        part.register_forward_hook(lambda _, __, out: 2 * out)
    torch.testing.assert_close(network(prepared(index, x, constant=True)), network(Data(x, index)))
    assert network.hops is None


@pytest.mark.parametrize("change", [lambda x, _: x.clamp(max=3), lambda x, training: F.dropout(x, 0.5, training)])
def test_a_layer_whose_two_paths_disagree_is_refused(change):
    class Edited(GINLayer):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index)

        def message(self, x_j):
            return change(x_j, self.training)

    with pytest.raises(UserError, match="Edited gives one result edge by edge"):
        check_layers(stack(Edited, 4, [4], 2), 0)


def test_recycled_memory_is_never_shared_with_a_live_view(monkeypatch):
    monkeypatch.setattr(memory, "SMALLEST", 1)
    memory.release()
    view = memory.empty((4, 4), torch.float32)[1:]
    address = view.untyped_storage().data_ptr()
    other = memory.empty((4, 4), torch.float32)
    assert other.data_ptr() != address
    del view
    assert memory.empty((2, 8), torch.float32).data_ptr() == address


@pytest.mark.parametrize("layer", LAYERS)
def test_what_is_cached_belongs_to_the_graph(layer):
    network, x = randomised(stack(layer, 3, [4], 2)), torch.randn(NODES, 3).double()
    for index in torch.randint(NODES, (2, 2, 30)):
        torch.testing.assert_close(network(prepared(index, x, constant=True)), network(Data(x, index)))
