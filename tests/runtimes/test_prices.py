import pytest

from headway.runtimes.prices import Prices
from tests.story import EPOCH


def cost(model, prices=None, **options):
    return (prices or Prices()).cost(model, EPOCH, 100_000, 10_000, **options)


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("claude-sonnet-4-5[1m]", None),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", None),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0[1M]", None),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-5-20250929-v1:0", None),
        ("claude-sonnet-4-5@20250929", "gcp.vertex_ai"),
        ("claude-sonnet-4-5", "a gateway of our own"),
        ("claude-sonnet-4-5", "openai"),
        ("anthropic:claude-sonnet-4-5", None),
        ("anthropic:claude-sonnet-4-5[1m]", "anthropic"),
        ("gateway/anthropic:claude-sonnet-4-5", None),
        ("openrouter:anthropic/claude-sonnet-4.5", None),
        ("bedrock_converse:global.anthropic.claude-sonnet-4-5-20250929-v1:0", None),
    ],
)
def test_a_model_has_its_price_under_each_of_its_ids(model, provider):
    assert cost(model, provider=provider) == pytest.approx(0.45)


def test_a_regional_bedrock_model_has_bedrocks_price():
    assert cost("us.anthropic.claude-sonnet-4-5-20250929-v1:0") == pytest.approx(0.495)


def test_the_provider_prices_a_model_that_many_host():
    assert cost("llama-3.3-70b-versatile", provider="groq") == pytest.approx(0.0669)
    assert cost("groq:llama-3.3-70b-versatile") == pytest.approx(0.0669)


def test_a_fine_tuned_model_does_not_have_its_base_models_price():
    assert cost("ft:gpt-4o-mini-2024-07-18:acme::x1") != cost("openai:gpt-4o-mini-2024-07-18") == pytest.approx(0.021)


@pytest.mark.parametrize(("model", "factor"), [("claude-opus-5", 2), ("claude-opus-4-6", 6)])
def test_fast_mode_multiplies_the_price(model, factor):
    assert cost(model, fast=True) == pytest.approx(factor * cost(model))


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("gpt-oss-120b", "ollama", 0),
        ("qwen3", "LM Studio", 0),
        ("ollama_chat/llama3", None, 0),
        ("deepseek/deepseek-r1:free", None, 0),
        ("qwen3-q4.gguf", None, 0),
        ("gemma-3", "gcp.gemini", 0),
        ("home-made:cloud", "ollama", None),
        ("whisper-1", "openai", None),
        ("home-made", None, None),
        ("ollama:gpt-oss:20b", None, 0),
        ("home-made:latest", None, None),
        ("anthropic:home-made", None, None),
    ],
)
def test_a_free_or_local_model_costs_nothing_and_an_unknown_one_has_no_price(model, provider, expected):
    assert cost(model, provider=provider) == expected


def test_the_users_own_price_comes_first():
    prices = Prices()
    prices.own = {"qwen3": (1e-6, 0, 0, 0)}
    assert cost("ollama/Qwen3[1m]", prices) == cost("ollama:qwen3", prices) == pytest.approx(0.1)
