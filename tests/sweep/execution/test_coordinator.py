"""Whose turn it is."""

from lyot_ray.sweep.execution.coordinator import Coordinator


def test_turns_go_in_the_planned_order_whoever_is_ready_first():
    coordinator = Coordinator(turns=2)

    def turns(run_ids):
        return [run_id for run_id in run_ids if coordinator.check_in(run_id)[0]]

    for run_id in "abc":
        coordinator.line_up(run_id)
    assert turns("cba") == ["b", "a"]
    coordinator.leave("a")
    assert turns("abc") == ["b", "c"]
