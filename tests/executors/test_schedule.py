import heapq
import math
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from lightning_ga.core.work import Job, Outcome, Score
from lightning_ga.executors.schedule import OneByOne


def simulate(phis, passes, workers, deadline=math.inf):
    """Run a generation on a simulated clock, where a step takes a second. Returns its end and the ids done."""
    schedule = OneByOne(
        [Job(id, 0, phi, None, 0) for id, phi in enumerate(phis)], SimpleNamespace(passes=len(passes)), workers, print
    )
    now, running, done = 0, [], []
    while True:
        while len(running) < workers and (task := schedule.take(deadline - now)):
            phi = task.job.phi
            result = (
                Outcome(task.job.id, {"w": 0}, {}, phi, phi)
                if task.method == "train"
                else Score(0.0, seconds=passes[task.args[1]])
            )
            heapq.heappush(running, (now + result.seconds, id(task), task, result))
        if not running:
            return now, sorted(done)
        now, _, task, result = heapq.heappop(running)
        done += [each.id for each in schedule.finish(task, result)]


def test_seven_children_on_two_workers_take_three_and_a_half_turns_and_not_four():
    for phi in (3, 18):
        end, _ = simulate([phi] * 7, [5.4, 0.9], workers=2)
        assert end <= 1.02 * 3.5 * (phi + 6.3)


@given(st.integers(1, 20), st.integers(1, 30), st.integers(1, 30), st.integers(1, 4), st.integers(0, 400))
def test_every_job_is_done_once_or_the_deadline_holds_to_within_one(count, phi, scoring, workers, deadline):
    passes = [scoring, 1]
    assert simulate([phi] * count, passes, workers)[1] == list(range(count))
    end, done = simulate([phi] * count, passes, workers, deadline)
    assert done == list(range(max(1, len(done))))
    assert end <= deadline + phi + sum(passes)
