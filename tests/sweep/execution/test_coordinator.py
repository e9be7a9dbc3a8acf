"""Who has a place to train in, and who should stop."""

from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.execution.coordinator import Coordinator


def test_places_go_in_the_planned_order_whoever_is_ready_first():
    coordinator = Coordinator(places=2)

    def places(run_ids):
        return [run_id for run_id in run_ids if coordinator.check_in(run_id)[0]]

    for run_id in "abc":
        coordinator.line_up(run_id)
    assert places("cba") == ["b", "a"]
    coordinator.leave("a")
    assert places("abc") == ["b", "c"]


def test_only_an_urgent_request_replaces_another_and_a_new_turn_has_none():
    coordinator = Coordinator(places=1)
    pruned, paused = Outcome(Status.PRUNED, ""), Outcome(Status.PAUSED, "")
    coordinator.spare("a")
    for request in (pruned, paused):
        coordinator.stop("a", request)
    assert coordinator.check_in("a") == (True, True, pruned)
    coordinator.stop("a", urgent := Outcome(Status.PAUSED, "", at_once=True))
    assert coordinator.stop_request("a") == urgent
    coordinator.line_up("a")
    assert coordinator.check_in("a") == (True, False, None)
