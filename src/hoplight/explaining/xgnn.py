"""XGNN (Yuan, Tang, Hu and Ji, 2020): a policy learns to grow graphs that a classifier assigns to one class.

Episodes and rollouts run as batches, and invalid moves are masked, so the paper's penalty never applies.
Every graph that the classifier scores on the way is a candidate.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight.engine.batch import GraphBatch
from hoplight.explaining.graphs import Graphs
from hoplight.graph import Graph

ROLLOUTS, ROLLOUT_WEIGHT = 10, 2.0
EPISODES, ROUNDS = 32, 6  # side by side; one after another
EXPLORE = 0.3  # the share of rollout moves drawn uniformly
BEAM = 48  # graphs of each size whose neighbours are tried


class Judge:
    """Scores graphs with the classifier, each distinct one once, and remembers them."""

    def __init__(self, task: nn.Module, num_types: int) -> None:
        self.task, self.num_types = task, num_types
        self.row: dict[int, int] = {}
        self.seen: list[Graphs] = []
        self.logits = torch.empty(0)

    @property
    def calls(self) -> int:
        return len(self.row)

    @torch.no_grad()
    def __call__(self, graphs: Graphs) -> Tensor:
        keys, fresh = graphs.fingerprints().tolist(), []
        for index, key in enumerate(keys):
            if key not in self.row:
                self.row[key] = len(self.row)
                fresh.append(index)
        if fresh:
            self.seen.append(new := graphs.pick(torch.tensor(fresh)))
            self.logits = torch.cat([self.logits, self.classify(new)])
        return self.logits[torch.tensor([self.row[key] for key in keys], dtype=torch.long)]

    def classify(self, graphs: Graphs) -> Tensor:
        used, sizes = graphs.types >= 0, graphs.sizes()
        graph, source, target = graphs.edges.nonzero().T
        edge_index = torch.stack([source, target]) + (sizes.cumsum(0) - sizes)[graph]
        x = F.one_hot(graphs.types[used], self.num_types).to(next(self.task.parameters()))
        makers = {"x": lambda: x, "edge_index": lambda: edge_index, "batch": lambda: used.nonzero()[:, 0]}
        batch = GraphBatch.lazy(makers, Graph.from_edges(edge_index, len(x)), torch.arange(len(sizes)))
        return self.task(batch).float()

    def best(self, target: int, count: int) -> tuple[Graphs, Tensor]:
        """The `count` graphs of each size with the largest margins, and their logits. Probabilities would saturate."""
        self.seen = [graphs := Graphs.join(self.seen)]
        order = margin(self.logits, target).argsort(descending=True, stable=True)
        sizes = graphs.sizes()[order]
        chosen = torch.cat([order[sizes == size][:count] for size in range(1, graphs.types.size(1) + 1)])
        return graphs.pick(chosen), self.logits[chosen]


def margin(logits: Tensor, target: int) -> Tensor:
    """The class's logit less the best other one."""
    return logits[:, target] - logits.index_fill(1, torch.tensor(target), -math.inf).amax(1)


class Policy(nn.Module):
    """A small GCN over the graph and one loose node of each type. It picks a start node, then an end node."""

    def __init__(self, num_types: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(num_types, 8)
        self.layers = nn.ModuleList([nn.Linear(8, 16), nn.Linear(16, 24), nn.Linear(24, 32)])
        self.start = nn.Sequential(nn.Linear(32, 16), nn.ReLU6(), nn.Linear(16, 1))
        self.end, self.given_start, self.end_out = nn.Linear(32, 24), nn.Linear(32, 24, bias=False), nn.Linear(24, 1)

    def forward(self, graphs: Graphs, limits: Tensor, explore: float = 0.0) -> tuple[Graphs, Tensor, Tensor]:
        """One move in each graph: the new graphs, the moves' log-probabilities, and which graphs could move."""
        moves, each = graphs.moves(limits), torch.arange(len(graphs.types))
        adjacency = graphs.edges + torch.eye(graphs.types.size(1))
        scale = adjacency.sum(2, keepdim=True).rsqrt()
        nodes, loose = self.embed(graphs.types.clamp(min=0)), self.embed.weight
        for layer in self.layers:
            nodes, loose = F.relu6(layer(scale * (adjacency @ (scale * nodes)))), F.relu6(layer(loose))
        can_start = moves.any(2)
        start, start_chance = _draw(self.start(nodes)[..., 0], can_start, explore)
        ends = torch.cat([self.end(nodes), self.end(loose).expand(len(each), -1, -1)], dim=1)
        scores = self.end_out(F.relu6(ends + self.given_start(nodes[each, start])[:, None]))[..., 0]
        end, end_chance = _draw(scores, moves[each, start], explore)
        moved = can_start.any(1)
        return graphs.grow(start, end).where(moved, graphs), start_chance + end_chance, moved


def _draw(scores: Tensor, valid: Tensor, explore: float) -> tuple[Tensor, Tensor]:
    blind = torch.rand(len(scores), 1) < explore
    chances = scores.masked_fill(blind, 0).masked_fill(~valid, -1e9).log_softmax(1)
    choice = (chances.detach() - (-torch.rand_like(chances).clamp(min=1e-20).log()).log()).argmax(1)  # Gumbel's trick
    return choice, chances.gather(1, choice[:, None])[:, 0]


@torch.no_grad()
def roll_out(policy: Policy, graphs: Graphs, limits: Tensor, explore: float) -> list[Graphs]:
    """Go on from each graph until it has all its nodes. Returns the graphs after each move."""
    path = [graphs]
    for _ in range(2 * graphs.types.size(1)):
        if not len(growing := (graphs.types[:, -1] < 0).nonzero()[:, 0]):
            break
        grown, _, moved = policy(graphs.pick(growing), limits, explore)
        if not moved.any():
            break
        path.append(
            graphs := Graphs(*(old.index_copy(0, growing, new) for old, new in zip(graphs, grown, strict=True)))
        )
    return path


def search(judge: Judge, target: int, limits: Tensor, max_nodes: int) -> None:
    """Train a policy for one class, by policy gradient, then refine the best graphs that it found."""
    policy = Policy(len(limits))
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)

    def above_chance(graphs: Graphs) -> Tensor:
        logits = judge(graphs)
        return logits.softmax(1)[:, target] - 1 / logits.size(1)

    judge(Graphs.seeds(torch.arange(len(limits)), max_nodes))
    for _ in range(ROUNDS):
        graphs = Graphs.seeds(torch.multinomial(limits.float() + 1e-9, EPISODES, replacement=True), max_nodes)
        for _ in range(max_nodes + 2):
            grown, log_chance, moved = policy(graphs, limits)
            finals = roll_out(policy, grown.pick(torch.arange(EPISODES).repeat(ROLLOUTS)), limits, EXPLORE)[-1]
            reward = above_chance(grown) + ROLLOUT_WEIGHT * above_chance(finals).view(ROLLOUTS, -1).mean(0)
            optimizer.zero_grad()
            (-(reward - reward.mean()) * log_chance * moved).mean().backward()
            optimizer.step()
            graphs = grown.where(reward >= 0, graphs)  # a step with a negative reward is undone
    refine(judge, target, limits)


def refine(judge: Judge, target: int, limits: Tensor) -> None:
    """Try every one-step change to the best graphs until none helps: rewards saturate long before margins do."""
    tried: set[int] = set()
    while True:
        graphs = judge.best(target, BEAM)[0]
        keys = graphs.fingerprints().tolist()
        if not (fresh := [index for index, key in enumerate(keys) if key not in tried]):
            return
        tried.update(keys)
        graphs = graphs.pick(torch.tensor(fresh))
        graph, start, end = graphs.moves(limits).nonzero().T
        grown = graphs.pick(graph).grow(start, end)
        graph, node, kind = ((graphs.types >= 0)[..., None] & (graphs.edges.sum(2, keepdim=True) <= limits)).nonzero().T
        retyped = graphs.pick(graph)
        retyped.types[torch.arange(len(graph)), node] = kind
        judge(Graphs.join([grown, retyped]))
