"""The sums from which means, variances and covariances follow."""

import copy
from collections.abc import Iterable

import numpy as np

from flintml.compute.block import Block
from flintml.compute.shift import median_origin, usual_gaps


class ColumnSums:
    """One rank's weighted sums of each column, about an origin near its ``first`` rows.

    Rows without labels count as label 0.
    """

    def __init__(self, first: Block, covariance: bool) -> None:
        self.num_features = first.num_features
        self.covariance = covariance
        self.origin = median_origin(first.x)
        self.label_origin = 0.0 if first.y is None else float(median_origin(first.y[:, None])[0])
        self.gaps = usual_gaps(first.x) if covariance else np.empty(0)
        self.scalars = np.zeros(4)  # of w, w², w·y and w·y²
        self.sums = np.zeros((self.num_features, 2))  # of w·x and w·x·y
        # The lower triangle of Σ w·x·xᵀ, or only its diagonal.
        self.products = np.zeros((self.num_features, self.num_features if covariance else 1))

    @classmethod
    def empty(cls, num_features: int, covariance: bool) -> "ColumnSums":
        """Make the sums of a rank that has none of the rows."""
        return cls(Block(np.zeros((1, num_features))), covariance)

    def blank(self) -> "ColumnSums":
        """Make sums about the same origin, with nothing added yet."""
        other = copy.copy(self)
        other.scalars, other.sums = np.zeros(4), np.zeros(self.sums.shape)
        other.products = np.zeros(self.products.shape)
        return other

    def merge(self, others: Iterable["ColumnSums"]) -> "ColumnSums":
        """Add sums about the same origin."""
        for other in others:
            self.scalars += other.scalars
            self.sums += other.sums
            self.products += other.products
        return self
