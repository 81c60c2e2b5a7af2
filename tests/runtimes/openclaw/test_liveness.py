import json

from tests.runtimes.following import Follower, outline
from tests.runtimes.openclaw.gateway import PID, Gateway, ms, put, sql


def test_a_turn_is_unreachable_once_the_lease_expires(gateway):
    gateway.session().prompt().call(command="sleep 240")
    gateway.renew_lease(host="elsewhere")
    assert (outline(gateway.check(290)), outline(gateway.check(310))) == ("tool_running", "contact_failed!")


def test_a_dead_process_shows_before_its_lease_expires(folder, gateway):
    gateway.renew_lease().session().prompt().call(command="sleep 240")
    follower = Follower(folder, is_alive=lambda process: process.pid != PID)
    assert outline(follower.look(gateway.at + 30)) == "tool_running"
    assert outline(follower.look(gateway.at + 61)) == "contact_failed!"


def test_another_hosts_process_number_proves_nothing(folder, gateway):
    gateway.renew_lease(host="a-container").session().prompt().call(command="sleep 240")
    assert outline(Follower(folder, is_alive=lambda _: False).look(gateway.at + 200)) == "tool_running"


def test_an_overloaded_gateway_is_not_called_gone(folder, gateway):
    gateway.renew_lease().session().prompt().call(command="make", timeout=1800)
    assert outline(Follower(folder, is_alive=lambda _: True).look(gateway.at + 900)) == "tool_running"


def test_nothing_is_concluded_from_the_time_that_headway_slept_through(folder, gateway):
    gateway.job({"kind": "every", "everyMs": 600_000}).renew_lease().session().prompt().call(timeout=9000)
    follower = Follower(folder)
    follower.look(gateway.at)
    assert outline(follower.look(gateway.later(7200).at)) == "tool_running"
    reports = [outline(follower.look(gateway.later(100).at)) for _ in range(6)]
    assert (reports[0], reports[-1]) == ("contact_failed!", "contact_failed! no_run_in_slot!")


def test_a_wedged_call_stays_stuck_however_alive_its_gateway_is(folder, gateway):
    gateway.session().prompt().call(command="deploy", timeout=60)
    follower = Follower(folder, is_alive=lambda _: True)
    for _ in range(14):
        assert outline(follower.look(gateway.later(3600).renew_lease().at)) == "tool_overdue!"


def test_a_restart_cuts_the_open_turn_and_a_recovery_does_not_hide_that(either):
    chat = either.session().prompt().call(command="reindex")
    either.later(60).boot(PID - 1)
    assert outline(chat.check()) == "contact_failed!"
    assert outline(chat.notice("main_session_restart_recovery").reply().check()) == "no_check_declared*"


def test_a_heartbeat_after_a_restart_does_not_dismiss_the_turn_that_was_cut(either):
    chat = either.session().prompt().call(command="reindex")
    either.later(60).boot(PID - 1)
    assert outline(chat.notice("heartbeat").reply().check()) == "contact_failed! no_check_declared"


def test_a_second_gateway_that_fails_to_start_replaces_nothing(either):
    either.session().prompt().call(command="reindex")
    put(either.state, "gateway_boot_lifecycle", pid=7, started_at_ms=ms(either.later(5).at), outcome="startup_failed")
    assert outline(either.check()) == "tool_running"


def test_a_turn_that_runs_without_the_gateway_does_not_die_with_it(folder, gateway):
    sql(gateway.renew_lease().state, "UPDATE gateway_boot_lifecycle SET completed_at_ms = ?", ms(gateway.at + 1))
    gateway.later(3600).session().prompt().call(command="make")
    assert outline(Follower(folder, is_alive=lambda _: False).look(gateway.at + 100)) == "tool_running"


def test_the_lock_of_a_jsonl_session_names_its_process(folder):
    gateway = Gateway(folder, "jsonl")
    chat = gateway.session().prompt().call(command="make")
    chat.path.with_suffix(".jsonl.lock").write_text(json.dumps({"pid": 77, "createdAt": "2026-07-24T12:00:01Z"}))
    follower = Follower(folder, is_alive=lambda process: process.pid == 77)
    assert outline(follower.look(gateway.at + 100)) == "tool_running"
    assert follower.unsettled
    follower.is_alive = lambda _: False
    assert outline(follower.look(gateway.at + 105)) == "contact_failed!"


def test_a_process_that_writes_after_it_was_found_dead_is_not_accused_again(folder):
    gateway = Gateway(folder, "jsonl")
    follower, chat = Follower(folder, is_alive=lambda _: False), gateway.session().prompt().call(command="ls")
    assert outline(follower.look(gateway.later(1).at)) == "contact_failed!"
    chat.result().call(command="make")
    assert outline(follower.look(gateway.at + 1)) == "tool_running"
