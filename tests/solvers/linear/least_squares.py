"""A least-squares fit of given rows."""

from flintml.solvers.linear.least_squares import (
    LeastSquaresSettings,
    fit_least_squares,
    load_least_squares,
)
from tests.solvers.layouts import (
    PLAIN,
)

WIDE = 4097


def fit(x, y, w=None, layout=PLAIN, **options):
    settings = LeastSquaresSettings(**options)

    def work(blocks, comm, device):
        rows = load_least_squares(blocks, device, settings)
        return fit_least_squares(rows, comm, settings)

    return layout.run(work, x, y, w)[0]
