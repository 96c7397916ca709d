"""NCCL between three processes on one GPU, through a coordinator and its ranks."""

import signal

import pytest
from numpy.testing import assert_allclose

from flintml.comm.base import AbortedError, MismatchError
from flintml.compute.cpu import Cpu
from flintml.errors import CollectiveTimeoutError, RankFailedError
from tests.compute.cuda import nccl_scenarios as scenarios
from tests.compute.cuda.nccl_workers import SIZE, Workers
from tests.support.ranks import run_ranks

CLOSED, ABORTED = ["ncclCommFinalize", "ncclCommDestroy"], ["ncclCommAbort"]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    workers = Workers(tmp_path_factory.mktemp("nccl"))
    yield workers
    workers.stop()


def endings(outcomes):
    return [(outcome.error, outcome.ends) for outcome in outcomes]


def succeed(workers, scenario, **options):
    outcomes, cause = workers.run(scenario, **options)
    assert cause is None
    assert endings(outcomes) == SIZE * [(None, CLOSED)]
    return outcomes


def assert_fit_for_more(workers, survivors):
    """The processes that aborted a communicator can make another."""
    outcomes = succeed(workers, scenarios.count_ranks)
    assert [outcome.result for outcome in outcomes] == SIZE * [SIZE]
    assert {survivor.pid for survivor in survivors} <= {outcome.pid for outcome in outcomes}


def test_every_collective_carries_every_type(workers):
    succeed(workers, scenarios.every_collective)


def test_device_arrays_are_reduced_and_left_as_they_are(workers):
    succeed(workers, scenarios.device_arrays, sync_after_collective=True)


def test_sums_have_the_same_bits_on_every_rank_and_run(workers):
    outcomes = [o for _ in range(2) for o in succeed(workers, scenarios.digests_of_sums)]
    assert len({tuple(outcome.result) for outcome in outcomes}) == 1


def test_fits_on_three_ranks_give_the_cpus_models(workers):
    expected = {}

    def fit_on_the_cpu():
        expected.update(run_ranks(1, lambda comm: scenarios.fit_models(Cpu(), comm))[0])

    outcomes = succeed(workers, scenarios.fits, meanwhile=fit_on_the_cpu)
    for outcome in outcomes:
        assert_allclose(outcome.result["centers"], expected["centers"], rtol=1e-9)
    assert_allclose(outcomes[0].result["weights"], expected["weights"], atol=1e-5)


def test_a_mismatch_is_an_error(workers):
    outcomes, cause = workers.run(scenarios.mismatch)
    assert type(cause) is MismatchError
    assert [outcome.ends for outcome in outcomes] == SIZE * [ABORTED]


def test_a_rank_that_raises_makes_each_abort_once(workers):
    outcomes, cause = workers.run(scenarios.one_raises)
    assert type(cause) is ZeroDivisionError
    assert endings(outcomes) == [*2 * [("AbortedError", ABORTED)], ("ZeroDivisionError", ABORTED)]
    assert_fit_for_more(workers, outcomes)


def test_other_threads_abort_a_running_kernel(workers):
    outcomes, cause = workers.run(scenarios.threads_abort)
    assert type(cause) is AbortedError
    assert endings(outcomes) == SIZE * [("AbortedError", ABORTED)]
    assert_fit_for_more(workers, outcomes)


def test_init_is_aborted_when_a_peer_never_joins_it(workers):
    outcomes, cause = workers.run(scenarios.one_never_joins_init, timeout=3)
    assert type(cause) is CollectiveTimeoutError
    assert "s for NCCL in join" in str(cause)
    assert endings(outcomes) == [*2 * [("AbortedError", ABORTED)], ("AbortedError", [])]
    assert_fit_for_more(workers, outcomes)


def test_a_killed_rank_frees_the_others_from_their_kernels(workers):
    outcomes, cause = workers.run(scenarios.one_is_killed)
    assert type(cause) is RankFailedError
    assert "Lost rank 2" in str(cause)
    assert endings(outcomes) == [*2 * [("AbortedError", ABORTED)], (f"exit {-signal.SIGKILL}", [])]
    assert_fit_for_more(workers, outcomes[:2])
