"""Trees that would outgrow a rank are refused early."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Memory, ModelLimit
from flintml.errors import FlintError
from flintml.solvers.trees import costs
from flintml.solvers.trees.grid import fit_tree_grid
from flintml.solvers.trees.grower import TreeGrower
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from tests.solvers.trees.fitting import table
from tests.support.ranks import run_ranks

MIB = 1 << 20


def fit_within(limit, settings, block):
    device = Cpu(1, Memory(model_limit=ModelLimit(limit)))
    device.memory.require_model(costs.least_size(settings, block.num_features))  # as a job does
    return run_ranks(1, lambda comm: next(fit_tree_grid([block], device, comm, [settings])))[0][1]


@pytest.fixture
def batches(monkeypatch):
    """An entry for each batch of nodes that was split."""
    seen, split = [], TreeGrower._split
    monkeypatch.setattr(TreeGrower, "_split", lambda *given: seen.append(1) or split(*given))
    return seen


@pytest.mark.parametrize(
    ("settings", "complaint", "most_batches"),
    [
        (TreeSettings(trees=10**7), r"10,000,000 tree\(s\) needs .*Lower numTrees", 0),
        (BoostingSettings(trees=2 * 10**9), "Lower maxIter", 0),
        (TreeSettings(trees=5000, max_depth=9), r"5,000 tree\(s\) needs", 20),
        (BoostingSettings(trees=5000, max_depth=9), r"5,000 tree\(s\) needs", 9),
        (TreeSettings("gini", 2**16), "a node with 65,536 classes needs .*merge rare", 0),
        (TreeSettings("gini", 2**13, max_depth=30, max_bins=4), r"1 tree\(s\) with 8,192", 99),
    ],
    ids=["trees", "rounds", "deep-trees", "deep-rounds", "histograms", "one-tree"],
)
def test_what_outgrows_a_rank_is_refused_early(batches, settings, complaint, most_batches):
    x, values, _ = table()
    y = np.arange(300.0) if settings.classifies else values
    with pytest.raises(FlintError, match=complaint) as caught:
        fit_within(64 * MIB, settings, Block(x, y))
    assert "but the limit is 64" in str(caught.value)
    assert len(batches) <= most_batches


def test_too_many_features_are_refused_before_they_are_binned():
    x = csr_array((np.ones(2), [0, 1], [0, 1, 2]), (2, 2**21))
    with pytest.raises(FlintError, match=r"2,097,152 features needs .*numFeatures"):
        fit_within(64 * MIB, TreeSettings(), Block(x, np.arange(2.0)))


def test_what_fits_is_fitted():
    x, values, classes = table()
    classes[0] = 65_535
    model = fit_within(1024 * MIB, TreeSettings("gini", 2**16, max_depth=1), Block(x, classes))
    assert model.predictor.trees[0].stats[0, -1] == 1
    settings = BoostingSettings(trees=2 * 10**9, max_depth=2, validates=True)
    model = fit_within(MIB, settings, Block(x, values, None, np.arange(300) < 90))
    assert model.convergence.converged
