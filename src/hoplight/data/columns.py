"""Features as they were read, and their encoding, which is fitted on training rows only."""

from dataclasses import dataclass, field, replace
from typing import TypedDict

import psutil
import torch
from torch import Tensor

from hoplight.messages import UserError, log


class Encoding(TypedDict):
    """Plain values, so that a checkpoint carries them."""

    numbers: list[str]
    mean: list[float]  # empty if the numbers are used as they are
    std: list[float]
    categories: dict[str, list[str]]


@dataclass
class Columns:
    numbers: Tensor  # [rows, numeric columns]; NaN is a gap
    names: list[str] = field(default_factory=list)  # of the numeric columns; by default their positions
    codes: Tensor | None = None  # [rows, categorical columns]: positions in `categories`; -1 is a gap
    categories: dict[str, list[str]] = field(default_factory=dict)
    scale: bool = False  # standardise the numbers
    closed: bool = False  # `categories` is a fixed scheme, not just what the file happens to hold

    def __post_init__(self) -> None:
        self.numbers = self.numbers.float()
        self.names = self.names or [str(position) for position in range(self.numbers.size(1))]

    @classmethod
    def from_integers(cls, values: Tensor, names: list[str], numbers: Tensor | None = None) -> "Columns":
        """Integer columns as categories, beside any numbers, which will be standardised."""
        found = [column.unique(return_inverse=True) for column in values.T]
        return cls(
            values.new_empty(len(values), 0) if numbers is None else numbers,
            codes=torch.stack([codes for _, codes in found], dim=1) if found else None,
            categories={
                name: [str(v) for v in unique.tolist()] for name, (unique, _) in zip(names, found, strict=True)
            },
            scale=True,
        )

    @classmethod
    def from_matrix(cls, values: Tensor, what: str, many_graphs: bool) -> "Columns":
        """Numbers as they are. Small graphs' integers are atom and bond properties, so those are categories."""
        if many_graphs and not values.is_floating_point():
            return cls.from_integers(values.long(), [f"{what} {index}" for index in range(values.size(1))])
        return cls(values)

    def take(self, rows: Tensor) -> "Columns":
        return replace(self, numbers=self.numbers[rows], codes=None if self.codes is None else self.codes[rows])

    def without(self, names: list[str]) -> "Columns":
        if not names:
            return self
        numbers = [index for index, name in enumerate(self.names) if name not in names]
        coded = [index for index, name in enumerate(self.categories) if name not in names]
        categories = {name: values for name, values in self.categories.items() if name not in names}
        codes = self.codes[:, coded] if coded and self.codes is not None else None
        return Columns(self.numbers[:, numbers], [self.names[i] for i in numbers], codes, categories, self.scale)

    def fit(self, rows: Tensor) -> Encoding:
        encoding = Encoding(numbers=self.names, mean=[], std=[], categories=dict(self.categories))
        if self.scale and self.names:
            numbers = self.numbers[rows]
            mean = numbers.nanmean(0, dtype=torch.float64).nan_to_num()
            std = (numbers - mean).square_().nanmean(0).sqrt().nan_to_num()
            flags = ((numbers == 0) | (numbers == 1)).all(0)  # left alone, which keeps bags of words sparse
            encoding["mean"] = mean.masked_fill(flags, 0).tolist()
            encoding["std"] = std.masked_fill(flags | (std <= 1e-7 * mean.abs()), 1).tolist()
        if self.codes is not None and not self.closed:
            for (name, values), codes in zip(self.categories.items(), self.codes[rows].T, strict=True):
                encoding["categories"][name] = [values[code] for code in codes.unique().tolist() if code >= 0]
        return encoding

    def encode(self, encoding: Encoding) -> Tensor:
        """Numbers, then a one-hot block a categorical column, matched by name. Gaps and unseen values give zeros."""
        wanted = [*encoding["numbers"], *encoding["categories"]]
        if missing := sorted(
            set(encoding["numbers"]) - set(self.names) | set(encoding["categories"]) - set(self.categories)
        ):
            raise UserError(
                f"The data lacks {len(missing)} of the model's {len(wanted)} features, such as {missing[0]!r}."
            )
        numbers = self.numbers
        if encoding["numbers"] != self.names:
            if encoding["numbers"] and _are_positions(encoding["numbers"]) and _are_positions(self.names):
                raise UserError(
                    f"The data has {len(self.names):,} features, and the model takes {len(encoding['numbers']):,}. "
                    "Give data with the features that it was trained on."
                )
            position = {name: index for index, name in enumerate(self.names)}
            numbers = numbers[:, [position[name] for name in encoding["numbers"]]]
        if encoding["mean"]:
            numbers = (numbers - torch.tensor(encoding["mean"])).div_(torch.tensor(encoding["std"])).nan_to_num_()
        if self.codes is None or not encoding["categories"]:
            return numbers

        if 4 * len(numbers) * width(encoding) > psutil.virtual_memory().total / 2:
            name = max(encoding["categories"], key=lambda name: len(encoding["categories"][name]))
            raise UserError(
                f"One-hot features would take over half of memory. Leave out {name!r}, or group its values."
            )
        x, start = numbers.new_zeros(len(numbers), width(encoding)), numbers.size(1)
        x[:, :start] = numbers
        for name, vocabulary in encoding["categories"].items():
            position = {value: start + index for index, value in enumerate(vocabulary)}
            codes = self.codes[:, list(self.categories).index(name)]
            column = torch.tensor([*(position.get(value, -1) for value in self.categories[name]), -1])[codes]
            known = (column >= 0).nonzero()[:, 0]
            x[known, column[known]] = 1
            if unseen := int((codes >= 0).sum()) - len(known):
                log.info(f"{name}: {unseen:,} of the values did not occur in training and are encoded as zeros.")
            start += len(vocabulary)
        return x


def _are_positions(names: list[str]) -> bool:
    """Whether these are the columns of a bare matrix, which cannot be matched by name."""
    return names == [str(position) for position in range(len(names))]


def width(encoding: Encoding | None) -> int:
    return len(feature_names(encoding)) if encoding else 0


def feature_names(encoding: Encoding) -> list[str]:
    one_hot = [f"{name}={value}" for name, values in encoding["categories"].items() for value in values]
    return [*encoding["numbers"], *one_hot]
