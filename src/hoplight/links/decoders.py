"""From two nodes' embeddings to the logit of a link between them."""

import torch
from torch import Tensor, nn

from hoplight.engine.ops.backend import moved
from hoplight.engine.ops.sparse import Csr
from hoplight.links.pair_features import INPUTS
from hoplight.models import Linear


class Dot(nn.Module):
    """h_u · h_v, over the root of the width. Where the two ends differ in kind, the first is projected."""

    uses_pair_features = False

    def __init__(self, width: int, symmetric: bool) -> None:
        super().__init__()
        self.as_source = nn.Identity() if symmetric else nn.Linear(width, width, bias=False)
        self.scale = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, product: Tensor, nodes: Tensor, common: Csr | None, features: Tensor | None) -> Tensor:
        """`product` is [pairs, width]: the two ends' embeddings, multiplied. `nodes` has every embedding."""
        return product.sum(1) * (self.scale / product.size(1) ** 0.5) + self.bias


class MLP(Dot):
    """The dot product, plus an MLP of the embeddings' elementwise product."""

    def __init__(self, width: int, symmetric: bool) -> None:
        super().__init__(width, symmetric)
        self.of_product = Linear(width, width)
        self.out = Linear(width, 1, bias=False)

    def forward(self, product: Tensor, nodes: Tensor, common: Csr | None, features: Tensor | None) -> Tensor:
        hidden = self.hidden(product, nodes, common, features).relu_()
        return super().forward(product, nodes, common, features) + self.out(hidden)[:, 0]

    def hidden(self, product: Tensor, nodes: Tensor, common: Csr | None, features: Tensor | None) -> Tensor:
        return self.of_product(product)


class NCN(MLP):
    """After Wang et al., 2024: the MLP also gets the common neighbours' embeddings, and the pair's features."""

    uses_pair_features = True
    # The pair's features are few and strong. Scaled up, they are learned before the embeddings overfit.
    FEATURE_SCALES = (1.0, 2.0, 4.0, 5.0, 10.0, 5.0, 0.5, 0.5, 1.0)

    def __init__(self, width: int, symmetric: bool) -> None:
        super().__init__(width, symmetric)
        nn.init.zeros_(self.scale)  # It begins as the features alone would score.
        nn.init.zeros_(self.out.weight)
        self.of_common = Linear(width, width, bias=False)
        self.of_features = Linear(INPUTS, width, bias=False)
        self.direct = nn.Parameter(torch.tensor([0.0, 0.0, 0.5, 0.0, 1.0, 0.5, 0.0, 0.0, 0.0]))

    def forward(self, product: Tensor, nodes: Tensor, common: Csr | None, features: Tensor | None) -> Tensor:
        assert features is not None
        features = features * moved(torch.tensor(self.FEATURE_SCALES), features.device, features.dtype)
        return super().forward(product, nodes, common, features) + features @ self.direct

    def weight_of_likeness(self) -> Tensor:
        """How much the three cosines count together, apart from the MLP."""
        return (self.direct * self.direct.new_tensor(self.FEATURE_SCALES))[3:6].sum()

    def hidden(self, product: Tensor, nodes: Tensor, common: Csr | None, features: Tensor | None) -> Tensor:
        assert common is not None and features is not None
        few_nodes = len(nodes) < len(product)  # The two steps commute, so the Linear goes where there are fewer rows.
        shared = common @ self.of_common(nodes) if few_nodes else self.of_common(common @ nodes)
        return self.of_features(features, onto=self.of_product(product, onto=shared))


DECODERS = {"dot": Dot, "mlp": MLP, "ncn": NCN}
