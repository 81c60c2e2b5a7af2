"""A run is titled by its conversation's own title, or else by the opening words of its prompt."""

import json

import pytest

import headway
from headway.engine.titles import SEPARATOR, Titles
from headway.runtimes.titles import MAX_LENGTH, opening_words
from tests.runtimes.claude_code.transcript import Transcript
from tests.runtimes.codex.rollout import Rollout
from tests.runtimes.openclaw.gateway import Gateway


def titles(path):
    runs = sorted(headway.check(path, now="last").runs, key=lambda run: run.started_at)
    return [run.title and run.title.replace(SEPARATOR, " | ") for run in runs]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Mend\r\n\tthe   cart ", "Mend the cart"),
        ("\ufeff# Mend the cart", "Mend the cart"),
        ("<system-reminder>Be kind.</system-reminder>\n<ide_selection>x</ide_selection> Mend it", "Mend it"),
        ("[Image #1] Why is <div> red?", "Why is <div> red?"),
        ("<my-button> is broken", "<my-button> is broken"),
        ("\x1b[31mred\x1b[0m \x00\u202etext\ud800", "red text"),
        ("می\u200cشود 👩\u200d💻", "می\u200cشود 👩\u200d💻"),
        (f"a{SEPARATOR}b", "a > b"),
        ("word " * 30, "word " * 11 + "word…"),
        ("直" * 100, "直" * (MAX_LENGTH - 1) + "…"),
        (" \n", ""),
        ({"text": "Mend it"}, ""),
    ],
)
def test_opening_words(text, words):
    assert opening_words(text) == words


def test_a_later_prompt_follows_the_first_unless_it_repeats_it(tmp_path):
    Transcript(tmp_path).user("Mend the cart").says().user("yes").says().user("Mend the cart").says()
    assert titles(tmp_path) == ["Mend the cart", "Mend the cart | yes", "Mend the cart"]


def test_a_persons_title_beats_the_models_which_beats_the_prompt(tmp_path):
    chat = Transcript(tmp_path).user("it is broken again").says().user("commit").says()
    chat.row("ai-title", aiTitle="Fix the cart")
    assert titles(tmp_path) == ["Fix the cart", "Fix the cart | commit"]
    chat.row("custom-title", customTitle="Release").row("ai-title", aiTitle="Fix the totals")
    assert titles(tmp_path) == ["Release", "Release | commit"]


def test_a_title_that_is_not_text_is_ignored(tmp_path):
    Transcript(tmp_path).user("Mend it").says().row("ai-title", aiTitle=[1]).row("summary", summary=7, leafUuid={})
    assert (titles(tmp_path), headway.check(tmp_path).problems) == (["Mend it"], [])


def test_a_summary_titles_the_conversation_that_it_covers_and_not_the_file_that_holds_it(tmp_path):
    Transcript(tmp_path, "earlier").user("it is broken").says()
    later = Transcript(tmp_path, "later").at("1h")
    later.path.write_text(json.dumps({"type": "summary", "summary": "Fix the cart", "leafUuid": "earlier-1"}) + "\n")
    later.user("Add a login").says()
    assert titles(tmp_path) == ["Fix the cart", "Add a login"]


@pytest.mark.parametrize(
    ("prompt", "title"),
    [
        (
            "<command-message>review</command-message><command-name>/review</command-name>"
            "<command-args>pr 12</command-args>",
            "/review pr 12",
        ),
        ("Implement the following plan:\n\n# Plan: Add coupons\n\n## Context", "Add coupons"),
        ([{"type": "image"}, {"type": "text", "text": "Why is it red?"}], "Why is it red?"),
    ],
)
def test_a_prompt_is_titled_by_what_the_person_asked_for(tmp_path, prompt, title):
    Transcript(tmp_path).user(prompt).says()
    assert titles(tmp_path) == [title]


def test_a_subagent_is_titled_by_its_description(tmp_path):
    lead = Transcript(tmp_path).user("Mend the cart").opens("Agent", description="Find the bug", prompt="You are...")
    lead.child("helper").user("You are...").says()
    assert titles(tmp_path) == ["Mend the cart", "Find the bug"]


def test_codex_is_titled_by_its_prompt_until_its_thread_is_named(tmp_path):
    rollout = Rollout(tmp_path).prompt().complete()
    assert titles(tmp_path) == ["Mend the secret plan."]
    rollout.write("event_msg", type="thread_name_updated", thread_id=rollout.id, thread_name="Planning")
    assert titles(tmp_path) == ["Planning"]


@pytest.mark.parametrize(
    "prompt",
    [
        "Book a table",
        "[Fri 2026-07-24 12:00 UTC] Book a table",
        'Conversation info (untrusted metadata):\n```json\n{"sender": "+1555"}\n```\n\nBook a table',
    ],
)
def test_openclaw_is_titled_without_what_its_gateway_adds(tmp_path, prompt):
    Gateway(tmp_path).session().prompt(prompt).reply()
    assert titles(tmp_path) == ["Book a table"]


def test_the_conversations_that_changed_last_keep_their_titles():
    kept = Titles({("a", "1"): "A", ("b", "1"): "B", ("c", "1"): "C"})
    kept.update({("a", "2"): "Again"})
    kept.keep_latest(2)
    assert [kept.get((name, "1")) for name in "abc"] == ["A", None, "C"]
