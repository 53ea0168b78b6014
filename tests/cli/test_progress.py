"""The estimate of the remaining time."""

import pytest

from dspsim.cli.terminal import RemainingTimeEstimator


def list_estimates(*reports):
    estimator = RemainingTimeEstimator()
    return [estimator.estimate_seconds(seconds, fraction) for seconds, fraction in reports]


def test_start_up_time_gives_no_estimate_and_does_not_count():
    estimates = list_estimates((0, 0), (10, 0.0002), (21, 0.0004), (30, 0.5002))
    assert estimates == [None, None, None, pytest.approx(20, rel=1e-3)]


def test_a_long_run_has_an_estimate_after_a_minute():
    assert list_estimates((0, 0), (5, 0.001), (65, 0.011))[-1] == pytest.approx(5934)


def test_a_new_phase_restarts_the_estimate():
    estimates = list_estimates((0, 0), (1, 0.1), (2, 0.9), (3, 0), (13, 0.25), (23, 0.5))
    assert estimates[3:] == [None, None, 20]
