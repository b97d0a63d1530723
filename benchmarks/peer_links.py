"""The peer for links: link-net with each decoder as a bare PyG loop, on hoplight's split. Prints JSON."""

import argparse
import json
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

WIDTH, NEGATIVES = 64, 6
SCALES = torch.tensor([1.0, 2.0, 4.0, 5.0, 10.0, 5.0, 0.5, 0.5, 1.0])


class View:
    """All that is computed from the edges that a step may see."""

    def __init__(self, edges, size, form, vectors):
        both = torch.cat([edges, edges.flip(0)], dim=1)
        self.keys = (both[0] * size + both[1]).sort().values
        index = torch.stack([self.keys // size, self.keys % size])
        self.size, self.col, self.degree = size, index[1], index[0].bincount(minlength=size)
        self.start = self.degree.cumsum(0) - self.degree
        looped, weight = gcn_norm(index, num_nodes=size)
        self.edges = (looped, weight)
        if form == "csr" or vectors is not None:
            matrix = to_torch_csr_tensor(looped, weight, size)
            self.edges = (matrix,) if form == "csr" else self.edges
        self.vectors, self.around = vectors, None if vectors is None else F.normalize(matrix @ vectors)

    def has(self, source, target):
        keys = source * self.size + target
        return self.keys[torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)] == keys

    def pair_inputs(self, pairs):
        degrees = self.degree[pairs]
        short, long = torch.where(degrees[0] > degrees[1], pairs.flip(0), pairs)
        lower, higher = torch.minimum(*degrees), torch.maximum(*degrees)
        pair = torch.repeat_interleave(lower)
        node = self.col[(self.start[short] - lower.cumsum(0) + lower)[pair] + torch.arange(len(pair))]
        shared = self.has(long[pair], node)
        pair, node = pair[shared], node[shared]
        degree = self.degree[node].float()
        terms = torch.stack([torch.ones_like(degree), 1 / degree.clamp(min=2).log(), 1 / degree], dim=1)
        sums, cosines = torch.zeros(pairs.size(1), 3).index_add_(0, pair, terms), []
        for chunk in pairs.split(max(1, 2**17 // self.vectors.size(1)), dim=1):
            (a, b), (near_a, near_b) = F.embedding(chunk, self.vectors), F.embedding(chunk, self.around)
            products = [a * b, (a * near_b).addcmul_(near_a, b).div_(2), near_a * near_b]
            cosines.append(torch.stack([product.sum(1) for product in products], dim=1))
        ends = torch.stack([lower.log1p(), higher.log1p(), (lower == 0).float()], dim=1)
        return pair, node, sums[pair, :1].rsqrt(), torch.cat([sums.log1p(), torch.cat(cosines), ends], dim=1) * SCALES


class Net(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.stem, self.norm = nn.Linear(features, WIDTH), nn.LayerNorm(WIDTH)
        self.convs = nn.ModuleList(GCNConv(WIDTH, WIDTH, normalize=False) for _ in range(2))
        self.skips = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.of_product, self.of_common = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.of_features, self.direct = nn.Linear(9, WIDTH, bias=False), nn.Linear(9, 1)
        self.out = nn.Linear(WIDTH, 1, bias=False)

    def forward(self, x, view, pairs, inputs):
        if x.is_sparse_csr:
            values = F.dropout(x.values(), 0.5, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
            x = x @ self.stem.weight.T + self.stem.bias
        else:
            x = self.stem(F.dropout(x, 0.5, self.training))
        x = F.dropout(self.norm(self.convs[0](x, *view.edges) + self.skips[0](x)).relu_(), 0.5, self.training)
        x = self.convs[1](x, *view.edges) + self.skips[1](x)
        product = x.index_select(0, pairs[0]) * x.index_select(0, pairs[1])
        logits = product.sum(1) / WIDTH**0.5
        if inputs is None:
            return logits
        pair, node, weight, features = inputs
        common = torch.zeros_like(product).index_add_(0, pair, x.index_select(0, node) * weight)
        hidden = (self.of_product(product) + self.of_common(common) + self.of_features(features)).relu_()
        return logits + self.out(hidden)[:, 0] + self.direct(features)[:, 0]


def with_negatives(edges, whole):
    """Each edge, then copies of it with a random target. None is a training edge."""
    source, target = edges[:, :, None].repeat(1, 1, 1 + NEGATIVES)
    target[:, 1:] = torch.randint(whole.size, target[:, 1:].shape)
    todo = torch.arange(target.numel())[torch.arange(target.numel()) % (1 + NEGATIVES) > 0]
    source, target = source.flatten(), target.flatten()
    while len(todo := todo[(source[todo] == target[todo]) | whole.has(source[todo], target[todo])]):
        target[todo] = torch.randint(whole.size, todo.shape)
    return torch.stack([source, target])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensors", help="x, vectors, train, candidates and step_size, as links.py saves them")
    parser.add_argument("--decoder", choices=["dot", "ncn"])
    parser.add_argument("--form", choices=["edge_index", "csr"])
    parser.add_argument("--epochs", type=int)
    args = parser.parse_args()
    saved = torch.load(args.tensors)
    x, train, candidates = saved["x"], saved["train"], saved["candidates"]
    x = x.to_sparse_csr() if x.count_nonzero() < 0.1 * x.numel() else x
    vectors = saved["vectors"] if args.decoder == "ncn" else None
    net, whole, ends = Net(x.size(1)), View(train, x.size(0), args.form, vectors), []
    optimizer = torch.optim.Adam(net.parameters(), 0.01, weight_decay=5e-4, fused=True)
    fixed = None if vectors is None else whole.pair_inputs(candidates.flatten(1))
    for _ in range(args.epochs):
        net.train()
        for step in torch.randperm(train.size(1)).split(saved["step_size"]):
            kept = torch.ones(train.size(1), dtype=torch.bool).index_fill_(0, step, False)
            view, pairs = View(train[:, kept], x.size(0), args.form, vectors), with_negatives(train[:, step], whole)
            out = net(x, view, pairs, None if vectors is None else view.pair_inputs(pairs)).view(len(step), -1)
            level = (F.softplus(-out[:, 0]).mean() + F.softplus(out[:, 1:]).mean()) / 2
            optimizer.zero_grad()
            (0.2 * level - out.log_softmax(1)[:, 0].mean()).backward()
            optimizer.step()
        with torch.no_grad():
            out = net.eval()(x, whole, candidates.flatten(1), fixed).view(candidates.shape[1:])
            mrr = (1 / (1 + (out[:, 1:] > out[:, :1]).sum(1))).mean().item()
        ends.append(time.time())
    print(json.dumps({"ends": ends, "mrr": mrr}))


if __name__ == "__main__":
    main()
