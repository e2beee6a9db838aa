"""The decisions of a budget, on a simulated clock."""

import itertools

import numpy as np
import pytest
from budget_simulation import Simulation, build_candidate

from stackyard.search.allocation import Demand, divide_seconds, order_candidates
from stackyard.search.candidates import Assignment, Purpose, Result
from stackyard.search.improvements import iter_improvements
from stackyard.search.timeline import Timeline, Workload, build_timeline, compute_time_limit


def make_random_slowdown(seed):
    """Return true fit times that are between half and twice the configured ones, depending on the model."""
    generator, factors = np.random.default_rng(seed), {}
    return lambda recipe, _: factors.setdefault(recipe.model.name, 2 ** generator.uniform(-1, 1))


def get_names(candidates):
    return [candidate.name for candidate in candidates]


def test_max_fit_seconds_equals_the_best_of_all_placements():
    generator = np.random.default_rng(0)
    for fit_count in (1, 2, 5, 6):
        free = generator.uniform(1, 10, 3)
        placements = (np.bincount(workers, minlength=3) for workers in itertools.product(range(3), repeat=fit_count))
        expected = max((free[counts > 0] / counts[counts > 0]).min() for counts in placements)
        assert Timeline(tuple(free)).get_max_fit_seconds(fit_count) == pytest.approx(expected)
    assert Timeline((10.0,) * 16).get_max_fit_seconds(6, stage_count=2) == 5


def test_waiting_fits_share_the_time_that_running_fits_leave():
    workload = Workload(Assignment(build_candidate("lightgbm"), None, 4), 4, waiting_count=3, running_seconds=[2])
    assert sorted(build_timeline(10, 2, [workload]).free_seconds) == [2, 4]
    assert compute_time_limit(6, 2, [workload], workload) == 3


def test_seconds_are_divided_by_share_within_bounds():
    demands = [Demand(0, 99, 1), Demand(0, 99, 3), Demand(30, 99, 1), Demand(0, 2, 9)]
    assert divide_seconds(demands, 72) == pytest.approx([10, 30, 30, 2])


@pytest.mark.parametrize(
    ("rows", "columns", "classes"), [(8_000, 15, 2), (50_000, 90, 9), (60_000, 370, 2), (130_000, 20, 3)]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_budget_ends_in_time_with_busy_workers_and_both_kinds_of_model(rows, columns, classes, seed):
    run = Simulation(30, rows=rows, columns=columns, classes=classes, slowdown=make_random_slowdown(seed)).run_budget()
    results = run.policy.results.values()
    assert run.now <= 30.3
    assert run.utilisation > 0.8
    assert run.unused_seconds < 0.05 * 60
    assert {result.candidate.is_booster for result in results} == {True, False}
    assert all((result.recipe.model.max_rows or rows) >= min(rows, 10_000) for result in results)


def test_a_slowdown_in_mid_run_shortens_fits_and_loses_no_member():
    idle = Simulation(30, rows=130_000).run_budget()
    loaded = Simulation(30, rows=130_000, slowdown=lambda _, now: 2 if 12 < now < 22 else 1).run_budget()
    assert loaded.now <= 30.3
    assert loaded.unused_seconds < 0.05 * 60
    assert list(loaded.policy.results)[:2] == list(idle.policy.results)[:2]


@pytest.mark.parametrize("worker_count", [1, 4, 16])
def test_many_workers_stay_busy(worker_count):
    run = Simulation(300, worker_count, rows=130_000, slowdown=make_random_slowdown(0)).run_budget()
    assert run.now <= 303
    assert run.utilisation > 0.85


def test_the_gpu_and_the_cores_work_together():
    run = Simulation(120, 4, rows=130_000, device="gpu").run_budget()
    assert run.now <= 121
    assert 30 < run.gpu_seconds <= 120
    assert run.utilisation > 0.8


def test_a_huge_table_is_sampled_and_a_tiny_budget_gets_one_minimal_member():
    huge = Simulation(60, rows=10_000_000).run_budget()
    assert huge.now <= 60.6
    assert 100_000 < huge.policy.results["lightgbm_deep"].recipe.model.max_rows < 8_000_000
    assert Simulation(0.01).policy.select_assignment([]).purpose == Purpose.FALLBACK
    assert list(Simulation(0.01).run_budget().policy.results) == ["lightgbm"]


def test_a_probe_corrects_the_size_of_a_slow_booster():
    rounds = [
        Simulation(60, rows=200_000, columns=200, slowdown=lambda *_, factor=factor: factor)
        .run_budget()
        .policy.results["lightgbm"]
        .recipe.model.params["n_estimators"]
        for factor in (2, 8)
    ]
    assert rounds[0] > 1.5 * rounds[1]


def test_feature_sets_and_families_are_promoted_or_deferred_by_their_weight():
    booster, net = build_candidate("lightgbm"), build_candidate("mlp")
    crossed_net = build_candidate("mlp", "crossed_net", features=["crosses"])
    crossed = build_candidate("lightgbm", "crossed", features=["crosses"])
    queue = [build_candidate("xgboost"), build_candidate("catboost", features=["crosses"]), build_candidate("mlp_wide")]

    def order_names(other, weight):
        weights = {"lightgbm": 1 - weight, other.name: weight}
        return tuple(map(get_names, order_candidates(queue, [booster, other], weights)))

    assert order_names(crossed_net, 0.5) == (["catboost", "xgboost", "mlp_wide"], [])
    assert order_names(crossed_net, 0.0) == (["xgboost", "catboost", "mlp_wide"], [])
    assert order_names(crossed, 0.0) == (["xgboost", "mlp_wide"], ["catboost"])
    weights = {"lightgbm": 0.0, "lightgbm_xt": 0.01, "mlp": 0.99}
    assert get_names(order_candidates(queue, [booster, build_candidate("lightgbm_xt"), net], weights)[1]) == ["xgboost"]
    assert order_names(net, 0.0) == (["xgboost", "catboost"], ["mlp_wide"])


def test_specialists_yield_only_if_the_first_of_them_add_little():
    candidates = [build_candidate("lightgbm", name, share=2.0, yields=name.isupper()) for name in "xYZABcdef"]
    started, queue = candidates[:3], candidates[3:]
    assert order_candidates(queue, started, {"x": 0.4, "Y": 0.3, "Z": 0.3})[0] == queue
    ordered, _ = order_candidates(queue, started, {"x": 0.9, "Y": 0.1, "Z": 0.0})
    assert "".join(get_names(ordered)) == "cdeABf"
    assert [candidate.share for candidate in ordered] == [2, 2, 2, 0.2, 0.2, 2]


def test_an_undertrained_leader_gets_a_longer_version_before_another_bag():
    costs, candidate = Simulation(30).policy.costs, build_candidate("lightgbm")

    def select_name(is_undertrained, max_seconds):
        result = Result(candidate, candidate.recipe, 1.0, is_undertrained)
        options = iter_improvements(costs, result, 0.5, max_seconds)
        return max(options, key=lambda option: option.gain_per_second).assignment.candidate.name

    assert [select_name(True, 5), select_name(False, 5), select_name(True, 1.5)] == ["lightgbm_x2", *["lightgbm"] * 2]


def test_one_very_slow_family_does_not_inflate_the_estimates_of_the_others():
    run = Simulation(30, rows=3_000, slowdown=lambda recipe, _: 15 if "lightgbm" in recipe.model.libraries else 1)
    assert len(run.run_budget().policy.results) > 5
    assert run.policy.costs.slowdown <= 3
