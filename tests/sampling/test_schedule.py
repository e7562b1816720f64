"""The loop of rounds that measurements, boots and probes share."""

from types import SimpleNamespace

from syscost.sampling import schedule


def test_the_time_left_starts_as_a_guess_and_then_follows_the_rounds(monkeypatch):
    now, reports, durations = [0], [], [2, 4, 3]
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: now[0]))
    loop = schedule.RoundLoop(lambda spent, left: reports.append((spent, left)), expected_s=30)

    def do_round():
        loop.tick()
        now[0] += durations.pop(0)

    loop.run(do_round, lambda: len(durations))
    loop.tick()
    assert reports == [(0, 30), (2, 4), (6, 3), (9, 0)]
