"""Centers a model whose intercept is bounded or absent, by a change of one unknown.

With standardized means m, the margin of the mean row is c = m·w + b. Centering makes c an unknown
in place of b, which leaves no way to bound b. Here c takes the place of the coefficient of the
column with the largest mean, which then follows from the other unknowns.
"""

import numpy as np


class Pivot:
    """The column whose unknown is the mean row's margin, in place of its coefficient."""

    def __init__(self, means: np.ndarray) -> None:
        self.column = int(np.abs(means).argmax())
        self._mean = means[self.column]
        # That of the intercept's unknown. A power of two leaves its bounds exact.
        self.unit = 2.0 ** np.round(np.log2(abs(self._mean)))
        self.ratios = means / self._mean
        self.ratios[self.column] = 0.0

    def split(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each output's w, b and c."""
        scaled = unknowns[:, : len(self.ratios)].copy()
        intercepts = unknowns[:, len(self.ratios) :].sum(axis=1) * self.unit
        centers = unknowns[:, self.column]
        scaled[:, self.column] = (centers - intercepts) / self._mean - scaled @ self.ratios
        return scaled, intercepts, centers

    def pull_back(self, derivatives: np.ndarray, by_center: np.ndarray | float) -> np.ndarray:
        """Turn derivatives by w into those by the unknowns, in place along the last axis.

        Where there is an intercept, that axis has a spare last entry for it.
        """
        num_features, column = len(self.ratios), slice(self.column, self.column + 1)
        by_pivot = derivatives[..., column].copy()
        derivatives[..., :num_features] -= by_pivot * self.ratios
        derivatives[..., column] = by_center + by_pivot / self._mean
        derivatives[..., num_features:] = -by_pivot * (self.unit / self._mean)
        return derivatives
