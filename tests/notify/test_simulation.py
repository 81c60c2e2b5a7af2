from benchmarks.simulation.world import simulate


def test_a_fleet_s_troubles_are_told_once_and_truly_whatever_befalls_the_server(tmp_path):
    audit = simulate(tmp_path, seed=2, duration_s=3000)
    assert audit.faults == []
    assert min(audit.tally["lasting troubles, by reader"], audit.tally["resolved, and true"]) >= 10
    mishaps = ("restarts", "sleeps", "clock steps", "channel outages", "wrong addresses", "acknowledge", "dismiss")
    assert [name for name in mishaps if not audit.tally[name]] == []
