from tests.story import EPOCH


def test_a_huge_cycle_is_dated_when_it_went_stale(story):
    for number in range(3000):
        story.after(0.01).start(f"a{number}").waits_on(f"a{(number + 1) % 3000}")
    record = story.record("a0", at="1h")
    assert (record.reason, round(record.since.timestamp() - EPOCH)) == ("stale_cycle", 330)


def test_a_call_that_one_channel_hid_renews_nothing_once_another_shows_it_to_be_a_repeat(story):
    story.start("a").calls("grep a", "", ok=False)
    for name in "bcd":
        story.after("70s").calls(f"grep {name}", "", ok=False)
    story.at("4m").event("tool_finished", call="again", source="telemetry")
    assert story.verdict("a", at="5m 1s").startswith("working")
    story.at("4m 1s").calls("grep e", "", ok=False, call="again")
    assert story.verdict("a", at="5m 1s") == "stuck/no_progress"
