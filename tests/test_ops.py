"""Every kernel, on every backend, against a dense float64 formula."""

import copy
import importlib.util

import numba
import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.nn import SimpleConv

from hoplight.engine.edges import Edges
from hoplight.engine.fused_edges import FusedEdges
from hoplight.engine.graph import Graph
from hoplight.engine.norm import BatchNorm, norm_relu_dropout
from hoplight.engine.ops import backend, dense
from hoplight.engine.ops.attention import attend
from hoplight.engine.ops.cpu.loops import parallel
from hoplight.engine.ops.dropout import Dropout, draw_mask, dropout
from hoplight.engine.ops.linear import linear
from hoplight.engine.ops.pairs import crossed_dots, pair_product, shared_columns
from hoplight.engine.ops.sparse import Csr, Sparsity, csr_product, spmm
from hoplight.engine.ops.unit import unit_rows_

GPU = torch.cuda.is_available()


@pytest.fixture(params=["torch", "cpu", "gpu"])
def device(request, monkeypatch):
    """Forces a backend. Without a GPU, Triton's interpreter runs the GPU kernels."""
    if request.param == "gpu" and not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    monkeypatch.setattr(backend, "choose", lambda *_: None if request.param == "torch" else request.param)
    return "cuda" if GPU and request.param != "cpu" else "cpu"


def pattern_of(sizes, columns, device):
    row = torch.repeat_interleave(torch.tensor(sizes))
    return Sparsity.of(row, torch.randint(columns, row.shape), len(sizes), columns)[0].to(device)


def leaf(*shape, device="cpu"):
    return torch.randn(*shape, dtype=torch.float64, device=device, requires_grad=True)


def assert_same(ours, expected, inputs):
    probe = torch.randn_like(expected)
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-10)
    gradients = (torch.autograd.grad(out, inputs, probe, materialize_grads=True) for out in (ours, expected))
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-9)


def check_product(sizes, columns, width, device):
    sparsity, x = pattern_of(sizes, columns, device), leaf(columns, width, device=device)
    values = torch.randn(sum(sizes), dtype=torch.float64, device=device)
    dense = x.new_zeros(len(sizes), columns).index_put_((sparsity.row(), sparsity.col), values, accumulate=True)
    assert_same(Csr(sparsity, values) @ x, dense @ x, [x])
    if sum(sizes) <= dense.numel():
        torch.testing.assert_close(csr_product(sparsity, values, x.detach()), dense @ x.detach())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=20), st.integers(1, 20), st.sampled_from([1, 7, 67]))
def test_product_of_any_shape(device, sizes, columns, width):
    check_product(sizes, columns, width, device)


def test_product_with_a_hub(device):
    check_product([2, 13_000, 0, 129, 128], 400, 3, device)


def test_half_precision_sums_do_not_overflow(device):
    sparsity = pattern_of([13_000], 4, device)
    out = spmm(sparsity, torch.ones(13_000, device=device), torch.full((4, 2), 8.0, dtype=torch.half, device=device))
    assert out.tolist() == [[104_000, 104_000]]


def test_offsets_past_two_to_the_31(device, tmp_path):
    rows, width = 2**25 + 2, 64
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(rows * width * 4)  # a hole: only the page that is written takes space
    x = torch.from_file(str(tmp_path / "sparse"), shared=True, size=rows * width).view(rows, width).to(device)
    x[-1] = torch.arange(width)
    sparsity = Sparsity(torch.tensor([0, 1]), torch.tensor([rows - 1]), rows).to(device)
    assert spmm(sparsity, x.new_full((1,), 2), x)[0].tolist() == list(range(0, 2 * width, 2))
    score = x.new_zeros(rows, 1)
    assert attend(sparsity, x, score, score[:1], 0.2, 0)[0].tolist() == list(range(width))


@pytest.mark.parametrize(
    ("sizes", "heads", "width", "p"), [([3, 0, 1, 5], 3, 5, 0), ([2, 4, 0], 2, 67, 0.5), ([1300, 1], 1, 3, 0.3)]
)
def test_attention(device, sizes, heads, width, p):
    sparsity = pattern_of(sizes, 300 if max(sizes) > 9 else 9, device)
    shapes = (sparsity.num_cols, heads, width), (sparsity.num_cols, heads), (len(sizes), heads)
    x, source, target = inputs = [leaf(*shape, device=device) for shape in shapes]
    torch.manual_seed(1)
    mask = dropout(x.new_ones(sum(sizes), heads), p)
    rows = []
    for i, (col, kept) in enumerate(zip(sparsity.col.split(sizes), mask.split(sizes), strict=True)):
        alpha = F.leaky_relu(source[col] + target[i], 0.2).softmax(0) * kept
        rows.append((alpha[:, :, None] * x[col]).sum(0))
    torch.manual_seed(1)
    assert_same(attend(sparsity, x.flatten(1), source, target, 0.2, p), torch.stack(rows).flatten(1), inputs)


OPERATIONS = {
    "dot": lambda edges, x, y, lin: edges.dot_scores(x, y, 2),
    "additive": lambda edges, x, y, lin: edges.additive_scores(x, y, lin.bias.view(2, 3), 0.3),
    "softmax": lambda edges, x, y, lin: edges.softmax(100 * edges.dot_scores(x, y, 2)),
    "weighted": lambda edges, x, y, lin: edges.weighted_sum(edges.edge_attr * y[0, 0], x),
    "max": lambda edges, x, y, lin: edges.max(x.relu()),  # Its zeros tie.
    "relu": lambda edges, x, y, lin: edges.relu_sum(x, lin),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("count", [0, 60])
def test_operations_on_edges_are_their_definitions(device, name, count, monkeypatch):
    """The edges are directed, with loops and repeats, and the last node has none."""
    monkeypatch.setattr("hoplight.engine.ops.edges.CHUNK", 50)
    index, features = torch.randint(9, (2, count), device=device), leaf(count, 2, device=device).detach().relu()
    graph, lin = Graph.from_edges(index, 10, edge_attr=features), torch.nn.Linear(2, 6).to(device, torch.float64)
    x, y = leaf(10, 6, device=device), leaf(10, 6, device=device)
    plain = Edges(graph.edges["edge_index"], 10, graph.edges["edge_attr"])
    ours, expected = (OPERATIONS[name](edges, x, y, lin) for edges in (FusedEdges(graph), plain))
    assert_same(ours, expected, [x, y, *lin.parameters()])


def test_max_is_pygs():
    x, index = torch.randn(10, 4), torch.randint(9, (2, 30))
    assert torch.equal(Edges(index, 10).max(x), SimpleConv("max")(x, index))


def test_a_kernel_refuses_rows_that_it_would_read_past():
    edges = FusedEdges(Graph.from_edges(torch.tensor([[0], [9]]), 10))
    with pytest.raises(ValueError, match="which is 10, and got 5"):
        edges.dot_scores(torch.ones(10, 2), torch.ones(5, 2))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("plus", [None, [7], [4100, 7]])
@pytest.mark.parametrize("in_place", [False, True])
def test_large_dense_products(plus, in_place, monkeypatch):
    monkeypatch.setattr(dense, "ONEDNN", True)
    monkeypatch.setattr(dense, "SLAB", 20_000)
    inputs = x, weight, start, added = [
        torch.randn(*shape, requires_grad=True) for shape in ([4100, 130], [7, 130], [4100, 7], plus or [7])
    ]
    ours = linear(x, weight, plus and added, start * 1 if in_place else None)
    expected = x.double() @ weight.double().T + (added if plus else 0) + (start if in_place else 0)
    probe = torch.randn_like(ours)
    found = [
        [out.float(), *torch.autograd.grad(out, inputs, probe, materialize_grads=True)] for out in (ours, expected)
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)


def test_a_product_is_shared_only_while_its_factors_stay_the_same(monkeypatch):
    computed, product = [], dense.product
    monkeypatch.setattr(dense, "product", lambda *args: computed.append(1) or product(*args))
    x, weight = torch.randn(20, 16), torch.randn(2, 16)
    for change, count in (x.clone, 1), (x.clone, 1), (x.clone, 2), (x.neg_, 3), (weight.data.neg_, 4):
        change()
        torch.testing.assert_close(dense.shared_product(x, weight).add_(1), x @ weight.T + 1)
        assert len(computed) == count


def test_training_takes_no_product_from_inference_mode(monkeypatch):
    monkeypatch.setattr("hoplight.engine.ops.memory.SMALLEST", 1)
    x, layer = torch.randn(20, 16), torch.nn.Linear(16, 2)
    with torch.inference_mode():
        linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(linear(x, layer.weight, layer.bias), layer(x))


@pytest.mark.parametrize("threads", [2, 5])
def test_attention_is_the_same_on_any_number_of_threads(threads):
    sparsity, results = pattern_of([0, 3000, 2, 0, 1, 0], 50, "cpu"), []
    inputs = leaf(50, 6), leaf(50, 2), leaf(6, 2)
    for count in threads, 1:  # ends as the other tests run
        torch.set_num_threads(count)
        out = attend(sparsity, *inputs, 0.2, 0)
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("mode", ["none", "eval", 0.1, 0.7, None])
@pytest.mark.parametrize("p", [0, 0.4])
def test_activation(device, mode, p, fused):
    """A number or None as the mode is the momentum of a batch norm in training."""
    x = leaf(1100, 7, device=device)
    theirs = torch.nn.BatchNorm1d(7).double().to(device).train(mode != "eval")
    theirs.momentum = 0.1 if isinstance(mode, str) else mode
    for values in theirs.weight, theirs.bias, theirs.running_mean, theirs.running_var:
        values.data.uniform_(0.1, 2)
    norm = copy.deepcopy(theirs)
    norm.__class__, norm.spans_ranks, norm.weight, norm.bias = BatchNorm, True, theirs.weight, theirs.bias
    if mode == "none":
        norm = theirs = torch.nn.Identity()
    torch.manual_seed(1)
    expected = theirs(x).relu() * dropout(torch.ones_like(x), p)
    torch.manual_seed(1)
    ours = norm_relu_dropout(x, norm, Dropout(p)) if fused else Dropout(p)(norm(x).relu())
    assert_same(ours, expected, [x, *norm.parameters()])
    torch.testing.assert_close(norm.state_dict(), theirs.state_dict())


def test_activation_keeps_nan_and_takes_one_row(device):
    assert (
        norm_relu_dropout(torch.full((2, 2), torch.nan, device=device), torch.nn.Identity(), Dropout(0)).isnan().all()
    )
    norm, row = BatchNorm(2).to(device), torch.tensor([[1.0, -1.0]], device=device)
    for out in norm_relu_dropout(row, norm, Dropout(0)), norm(row).relu():
        assert out[0].tolist() == pytest.approx([1, 0], abs=1e-4)
    assert norm.running_var.tolist() == [1, 1]


def test_a_loop_runs_where_numba_cannot_cache(monkeypatch):
    def double(x):
        for i in numba.prange(len(x)):
            x[i] *= 2

    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(double, cache=True)
    parallel(double)(x := torch.ones(2))
    assert x.tolist() == [2, 2]


def test_unit_rows(device):
    x = leaf(9, 5, device=device)
    assert_same(unit_rows_(x * 1), F.normalize(x), [x])
    assert unit_rows_(torch.zeros(1, 2, device=device)).tolist() == [[0, 0]]


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_masks_have_their_rate_and_are_independent(p):
    like = torch.empty(2001, 255)
    (first, gain), (second, _) = draw_mask(like, p), draw_mask(like, p)
    noise = 5 / like.numel() ** 0.5
    assert first.float().mean() == pytest.approx(1 - p, abs=noise / 2)
    assert gain == pytest.approx(1 / (1 - p), rel=1e-3)
    flat = first.flatten().float()
    shifted = [flat, second.flatten().float(), *(flat.roll(shift) for shift in (1, 2, 4, 255))]
    assert torch.stack(shifted).corrcoef()[0, 1:].abs().max() < noise
    torch.manual_seed(0)
    assert torch.equal(draw_mask(like, p)[0], first)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_kernels_on_pairs(device, count):
    first, second = leaf(30, 7, device=device), leaf(30, 7, device=device)
    u, v = pairs = torch.randint(30, (2, count), device=device)
    assert_same(pair_product(first, second, pairs), first[u] * second[v], [first, second])

    x, y = first.detach(), second.detach()
    grams = [x @ x.T, (x @ y.T + y @ x.T) / 2, y @ y.T]
    torch.testing.assert_close(crossed_dots(pairs, x, y), torch.stack([gram[u, v] for gram in grams], dim=1))

    dense = torch.rand(30, 50, device=device) < torch.linspace(0, 1, 30, device=device)[:, None]
    ptr, col = shared_columns(pairs, Sparsity.of(*dense.nonzero().T, 30, 50)[0])
    both = dense[u] & dense[v]
    assert torch.equal(ptr.diff(), both.sum(1)) and torch.equal(col, both.nonzero()[:, 1])
