"""The standardised coordinates in which linear models are solved, and their penalty there."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix
from flintml.compute.matrices import is_wide_and_sparse
from flintml.solvers.optimize.problem import Box

_FAR = 500  # standard deviations from zero


@dataclass(frozen=True)
class LinearSettings:
    reg_param: float = 0.0
    elastic_net: float = 0.0
    fit_intercept: bool = True
    standardization: bool = True
    max_iter: int = 100
    tol: float = 1e-6


class Scaling:
    """Unknowns are, per output, a coefficient for each column that varies, then the intercept.

    They apply to columns divided by their std, and centred if there is an unbounded intercept. A
    constant column has no unknown, and gets the coefficient nearest to 0 that its bounds allow.
    """

    def __init__(
        self,
        mean: np.ndarray,
        std: np.ndarray,
        outputs: int,
        settings: LinearSettings,
        bounds: tuple[Box | None, Box | None] = (None, None),
    ) -> None:
        self.columns = np.flatnonzero(std > 0)
        self.occurring = np.flatnonzero((std > 0) | (mean != 0))
        self.std = std[self.columns]
        self.shape = (outputs, len(self.columns) + settings.fit_intercept)
        self.size = self.shape[0] * self.shape[1]
        # Passes read rows about this point, so that a large mean costs no precision. It is
        # usually zero, and never otherwise in a column that sparse rows leave out.
        self.origin = np.where((std > 0) & (np.abs(mean) > _FAR * std), mean, 0.0)
        self._settings = settings
        self._coefficient_box, self._intercept_box = bounds
        self.bounded = any(bounds)
        # Centring mixes the coefficients into the intercept, whose bounds would then be no box.
        self._centred = settings.fit_intercept and not self._intercept_box
        self._mean = mean[self.columns]
        self._gap = self.origin[self.columns] - self._centred * self._mean

        # What the constant columns add to each output, and to the penalty.
        self._constants, self.fixed_penalty = np.zeros(outputs), 0.0
        if self._coefficient_box:
            fixed = self._coefficient_box.clip(np.zeros(1))[:, std == 0]
            self._constants = fixed @ mean[std == 0]
            if not settings.standardization:
                self.fixed_penalty = settings.reg_param * float(np.square(fixed).sum()) / 2

    def means(self) -> np.ndarray:
        """The mean of each unknown's column, in ``shape``: zero if they are centred."""
        if self._centred:
            return np.zeros(self.shape)
        return self._join(self._mean / self.std, 1.0).reshape(self.shape)

    def penalties(self) -> tuple[np.ndarray, np.ndarray]:
        """The L1 and L2 factor of each unknown."""
        settings = self._settings
        unit = self._join(1.0 if settings.standardization else 1 / self.std, 0.0)
        l1 = settings.reg_param * settings.elastic_net
        return l1 * unit, (settings.reg_param - l1) * unit * unit

    def box(self) -> Box | None:
        if not (self._coefficient_box or self._intercept_box):
            return None
        coefficients = self._scaled_box() if self._coefficient_box else (-np.inf, np.inf)
        return Box(*map(self._join, coefficients, self._intercept_box or (-np.inf, np.inf)))

    def start(self, intercepts: np.ndarray | float = 0.0) -> np.ndarray:
        """As near as the bounds allow to the model that has only these intercepts."""
        x, box = self._join(0.0, intercepts), self.box()
        return box.clip(x) if box else x

    def for_passes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of ``columns``, and the intercepts for rows about ``origin``."""
        coefficients, intercepts = self._split(x)
        coefficients = coefficients / self.std
        constants = 0.0 if self._centred else self._constants
        return coefficients, coefficients @ self._gap + intercepts + constants

    def pull_back(self, by_columns: np.ndarray, by_intercept: np.ndarray) -> np.ndarray:
        """The chain rule of ``for_passes``, along the last axis."""
        result = np.empty((*by_columns.shape[:-1], self.shape[1]))
        own = np.multiply(by_intercept, self._gap, out=result[..., : len(self.std)])
        own += by_columns
        own /= self.std
        result[..., len(self.std) :] = by_intercept
        return result

    def to_model(self, x: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """Coefficients (outputs × width) and intercepts. Several wide, sparse rows are CSR."""
        scaled, intercepts = self._split(x)
        varying, (outputs, used), width = scaled / self.std, scaled.shape, len(self.origin)
        if self._centred:
            intercepts = intercepts - varying @ self._mean - self._constants
        if outputs > 1 and is_wide_and_sparse(used, 1, width) and not self._coefficient_box:
            parts = varying.ravel(), np.tile(self.columns, outputs), used * np.arange(outputs + 1)
            coefficients = csr_array(parts, shape=(outputs, width))
        else:
            coefficients = np.zeros((outputs, width))
            coefficients[:, self.columns] = varying
        if self._coefficient_box:  # What is at a bound must not be rounded away from it.
            lower, upper = self._scaled_box()
            outwards = np.select([scaled <= lower, scaled >= upper], [-np.inf, np.inf], varying)
            coefficients[:, self.columns] = outwards
            coefficients = self._coefficient_box.clip(coefficients)
        box = self._intercept_box
        return coefficients, box.clip(intercepts) if box else intercepts

    def _scaled_box(self) -> Box:
        assert self._coefficient_box
        with np.errstate(over="ignore"):  # The largest double may stand for no bound.
            return Box(*(side[:, self.columns] * self.std for side in self._coefficient_box))

    def _join(self, coefficients: np.ndarray | float, intercepts: np.ndarray | float) -> np.ndarray:
        x = np.empty(self.shape)
        x[:, : len(self.std)], x[:, len(self.std) :] = coefficients, np.reshape(intercepts, (-1, 1))
        return x.ravel()

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unknowns = x.reshape(self.shape)
        return unknowns[:, : len(self.std)], unknowns[:, len(self.std) :].sum(axis=1)
