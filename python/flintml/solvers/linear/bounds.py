"""Bounds on a linear model's coefficients and intercepts, in the features' own units."""

import hashlib
from dataclasses import dataclass

import numpy as np

from flintml.errors import InvalidParamError
from flintml.solvers.optimize.problem import Box


@dataclass(frozen=True, eq=False, repr=False)
class Bounds:
    """The bounds as the user gave them. None leaves that side open."""

    lower_coefficients: np.ndarray | None = None
    upper_coefficients: np.ndarray | None = None
    lower_intercepts: np.ndarray | None = None
    upper_intercepts: np.ndarray | None = None

    def __post_init__(self) -> None:
        _check("Coefficients", self.lower_coefficients, self.upper_coefficients)
        _check("Intercepts", self.lower_intercepts, self.upper_intercepts)

    def __repr__(self) -> str:
        """Checkpoints are filed by it, and NumPy's own would leave out most of a large array."""
        digests = [
            None if side is None else (side.shape, hashlib.sha256(side.tobytes()).hexdigest())
            for side in vars(self).values()
        ]
        return f"Bounds{tuple(digests)}"

    def boxes(self, outputs: int, num_features: int) -> tuple[Box | None, Box | None]:
        """The boxes of the coefficients and of the intercepts. None where no bound is finite."""
        return (
            _box(
                "Coefficients",
                self.lower_coefficients,
                self.upper_coefficients,
                outputs,
                num_features,
            ),
            _box("Intercepts", self.lower_intercepts, self.upper_intercepts, outputs),
        )


def _check(what: str, lower: np.ndarray | None, upper: np.ndarray | None) -> None:
    for side, values, closed in (("lower", lower, np.inf), ("upper", upper, -np.inf)):
        if values is not None and len(wrong := values[np.isnan(values) | (values == closed)]):
            raise InvalidParamError(
                f"{side}BoundsOn{what} holds {wrong[0]}, which no value can meet. "
                f"Use {-closed} for no bound."
            )
    if lower is None or upper is None or lower.shape != upper.shape:
        return
    if len(crossed := np.argwhere(lower > upper)):
        place = tuple(crossed[0])
        raise InvalidParamError(
            f"At {crossed[0].tolist()}, lowerBoundsOn{what} is {lower[place]:g} and "
            f"upperBoundsOn{what} only {upper[place]:g}. Keep each lower bound at most its upper."
        )


def _box(what: str, lower: np.ndarray | None, upper: np.ndarray | None, *shape: int) -> Box | None:
    given = {name: v for name, v in (("lower", lower), ("upper", upper)) if v is not None}
    for side, values in given.items():
        if values.shape != shape:
            per_class = "row of features" if len(shape) == 2 else "bound"
            raise InvalidParamError(
                f"{side}BoundsOn{what} has the shape {values.shape}, but this model needs {shape}. "
                f"Give one {per_class} for a binomial model, or one per class for a multinomial."
            )
    if not any(np.isfinite(values).any() for values in given.values()):
        return None
    endless = np.broadcast_to(np.inf, shape)
    return Box(given.get("lower", -endless), given.get("upper", endless))
