"""What all loaders share: the steps of an epoch, and each rank's share of them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from torch import Tensor

from hoplight.data.encoded import Encoded
from hoplight.engine import ranks
from hoplight.engine.batch import GraphData, Share

Shuffle = Callable[[], np.random.Generator]  # It gives the generator of the epoch that is under way.
Step = tuple[np.ndarray, Share]


class Loader:
    """Steps through items. The batch size is global and every rank takes every step, so ranks change no result."""

    def __init__(self, data: Encoded, items: Tensor, batch_size: int, shuffle: Shuffle | None = None) -> None:
        self.data, self.items, self.batch_size, self.shuffle = data, items, batch_size, shuffle

    def __len__(self) -> int:
        return -(-len(self.items) // self.batch_size)

    def steps(self) -> list[Step]:
        """This rank's items in each step."""
        return [self.share_of(items) for items in self.batches_of_items()]

    def batches_of_items(self) -> list[np.ndarray]:
        order = self.items.numpy()
        if self.shuffle:
            order = self.shuffle().permutation(order)
        starts = range(0, len(order), self.batch_size)
        return [order[start : start + self.batch_size] for start in starts]

    def share_of(self, items: np.ndarray) -> Step:
        rank, world = ranks.position()
        step_targets = int(self.data.targets[items].sum())
        if world == 1 or len(items) < world:  # Few models can take an empty batch, so a tiny step is not split.
            return items, Share(step_targets if rank == 0 else 0, step_targets, spare=rank > 0)
        own = items[rank::world]
        return own, Share(int(self.data.targets[own].sum()), step_targets, split=True, step_items=items)


class Repeated:
    """Batches that are the same in every epoch, and so are built once."""

    def __init__(self, batches: Iterable[GraphData]) -> None:
        self.batches = list(batches)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[GraphData]:
        return (batch.fresh() for batch in self.batches)


class Redrawn:
    """Batches that are made anew in every epoch, by a random transform for one."""

    def __init__(self, draw: Callable[[], Iterable[GraphData]], length: int) -> None:
        self.draw, self.length = draw, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[GraphData]:
        yield from self.draw()  # Lightning makes the iterator before it restores the epoch, so this must wait.
