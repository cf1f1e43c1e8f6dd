"""The scheduler, played from scripts with no process, socket or clock."""

import pytest

from replay_mocks.exchange import Exchange, Origin, Request, Response
from replay_runner.engine.replaying.scheduler import Scheduler, Skip
from replay_runner.sandbox.sandbox import Idle


def exchange(step, at, thread=0):
    return Exchange(
        step=step, at=at, request=Request(method="GET", url=f"http://shop.test/{step}"),
        response=Response(status=200, at=at + 0.05), origin=Origin(thread=thread),
    )  # fmt: skip


def scheduler_of(*exchanges, real_time=False):
    return Scheduler(exchanges, duration=12, real_time=real_time)


def waking_in(seconds):
    return Idle(seconds, unknown_timer=False)


def held_early(scheduler, step, recorded_at, now):
    scheduler.arrived(step, recorded_at, now)
    return scheduler.await_turn(recorded_at, step)


def test_a_request_in_its_turn_is_not_held():
    assert held_early(scheduler_of(exchange(1, 1), exchange(2, 2)), 1, 1, now=1) is None


def test_early_requests_are_released_in_the_recorded_order():
    scheduler = scheduler_of(exchange(1, 1), exchange(2, 2), exchange(3, 3))
    third, second = (held_early(scheduler, step, step, now=0.5) for step in (3, 2))
    assert scheduler.arrived(1, 1, now=0.6) == []
    assert scheduler.passed(1) == [second]
    assert scheduler.passed(2) == [third]


@pytest.mark.parametrize("timer", [None, 600])
def test_a_held_request_is_released_once_the_agent_has_nothing_else_to_do(timer):
    scheduler = scheduler_of(exchange(1, 1), exchange(2, 2))
    held = held_early(scheduler, 2, 2, now=1)
    skip = scheduler.on_idle(waking_in(timer), now=1)
    assert skip == Skip(0, ends=held)
    assert scheduler.skipped(skip) == [held]
    assert scheduler.passed(1) == []


def test_a_skip_that_activity_overtook_releases_nothing():
    scheduler = scheduler_of(exchange(1, 1), exchange(2, 2))
    held = held_early(scheduler, 2, 2, now=1)
    scheduler.on_idle(waking_in(None), now=1)
    assert scheduler.passed(1) == [held]


@pytest.mark.parametrize("real_time", [False, True])
@pytest.mark.parametrize("timeout", [1, 2, 5])
def test_swapped_reads_after_a_slow_start_do_not_run_into_the_clients_timeout(timeout, real_time):
    scheduler = scheduler_of(exchange(1, 10), exchange(2, 10.1), real_time=real_time)
    held = held_early(scheduler, 2, 10.1, now=0.5)
    assert scheduler.on_idle(waking_in(timeout - 0.03), now=0.52) == Skip(0, ends=held)


@pytest.mark.parametrize(("thread", "timer"), [(1, 5), (0, 4.5), (0, 0.2)])
def test_a_sleep_that_may_lead_to_the_awaited_request_is_skipped(thread, timer):
    scheduler = scheduler_of(exchange(1, 10, thread), exchange(2, 10.1))
    held_early(scheduler, 2, 10.1, now=0.5)
    assert scheduler.on_idle(waking_in(timer), now=0.5) == Skip(timer)


def test_a_timer_that_cannot_be_seen_gets_the_time_that_it_had():
    scheduler = scheduler_of(exchange(1, 3), exchange(2, 4))
    held, unseen = held_early(scheduler, 2, 4, now=1), Idle(None, unknown_timer=True)
    assert scheduler.on_idle(unseen, now=3.9) == "wait"
    assert scheduler.on_idle(unseen, now=4.1) == Skip(0, ends=held)


def test_a_slow_answer_lets_earlier_timers_fire_and_stops_short_of_a_later_one():
    scheduler = scheduler_of()
    wait = scheduler.await_time(10, now=0)
    assert scheduler.on_idle(waking_in(4), now=0) == Skip(4, ticks_in=wait)
    assert scheduler.on_idle(waking_in(60), now=4) == Skip(6, ends=wait)
    assert scheduler.on_idle(waking_in(6), now=4) == Skip(5, ends=wait)


def test_a_heartbeat_ticks_until_the_answer_is_due():
    scheduler = scheduler_of()
    wait = scheduler.await_time(10, now=0)
    assert scheduler.on_idle(waking_in(0.1), now=9.8).ends is wait
    assert scheduler.skipped(scheduler.on_idle(waking_in(0.1), now=0)) == []
    assert scheduler.on_idle(waking_in(0.1), now=9.8) == Skip(0.1, ticks_in=wait)


def test_in_real_time_no_timer_is_skipped():
    scheduler = scheduler_of(real_time=True)
    assert scheduler.on_idle(waking_in(5), now=0) == "wait"
    assert scheduler.await_time(0.05, now=0).timeout == 0.05
    assert scheduler.on_idle(waking_in(None), now=100) == "wait"


def test_settling_comes_before_any_skip():
    scheduler = scheduler_of()
    scheduler.await_time(10, now=0)
    rest = scheduler.await_rest()
    assert scheduler.on_idle(waking_in(1), now=0) == Skip(0, ends=rest)


def test_an_agent_that_waits_for_nothing_is_in_a_deadlock():
    scheduler = scheduler_of()
    still, moved = (Idle(None, False, signature) for signature in (1, 2))
    script = (still, 20), (still, 21.9), (moved, 22.1), (moved, 24), (moved, 24.2), (moved, 24.3)
    moves = [scheduler.on_idle(idle, now) for idle, now in script]
    assert moves == ["wait", "wait", "wait", "wait", "deadlock", "wait"]
