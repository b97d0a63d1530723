"""The baseline for molecules: a random forest on Morgan counts and RDKit's descriptors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hoplight.baselines.targets import as_numbers, as_outputs
from hoplight.data import GraphDataModule
from hoplight.data.descriptors import describe

TREES = 100
FOR_CLASSES = [{"max_features": "sqrt", "min_samples_leaf": 1}, {"max_features": "sqrt", "min_samples_leaf": 4}]
FOR_VALUES = [{"max_features": 0.05}, {"max_features": 0.2}]


def forests(data: GraphDataModule) -> Iterator[tuple[Tensor, int]]:
    """One forest serves all targets. On 0 and 1, squared error splits as the Gini index does."""
    from sklearn.ensemble import RandomForestRegressor

    spec, train = data.spec, data.split["train"]
    described = describe(data.dataset.molecules())
    x = np.hstack([described["descriptors"].nan_to_num(), described["morgan"]], dtype=np.float32)
    mean = torch.tensor(spec["mean"], dtype=torch.float64)
    scale = torch.tensor(spec["std"], dtype=torch.float64)
    if data.dataset.graphs:
        x = np.hstack([x, data.dataset.graphs.encode(spec["graphs"])])
    y = ((as_numbers(data.dataset.y[train], spec) - mean) / scale).nan_to_num()  # A gap counts as the mean.
    for settings in FOR_VALUES if spec["kind"] == "values" else FOR_CLASSES:
        forest = RandomForestRegressor(TREES, random_state=0, n_jobs=torch.get_num_threads(), **settings)
        forest.fit(x[train.numpy()], y.squeeze(1).numpy())
        predicted = torch.from_numpy(forest.set_params(n_jobs=1).predict(x)).view(len(x), -1)  # One thread sums alike.
        yield as_outputs(mean + scale * predicted, spec), sum(tree.tree_.node_count for tree in forest.estimators_)
