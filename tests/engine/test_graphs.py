from random import Random

import pytest

from headway.engine.graphs import connected_components, strongly_connected_components


def reachable(edges, start):
    found, stack = set(), [start]
    while stack:
        new = {target for target in edges[stack.pop()] if target in edges} - found
        found |= new
        stack += new
    return found


def distinct(groups):
    return [list(group) for group in dict.fromkeys(map(tuple, groups)) if group]


@pytest.mark.parametrize("seed", range(5))
def test_components_agree_with_their_definitions_and_follow_the_order_of_the_keys(seed):
    rng = Random(seed)
    for _ in range(200):
        nodes = rng.sample(range(12), rng.randint(0, 10))
        edges = {node: rng.choices(range(12), k=rng.randint(0, 3)) for node in nodes}
        ahead = {node: reachable(edges, node) for node in nodes}
        mutual = ([b for b in nodes if b in ahead[a] and a in ahead[b]] for a in nodes)
        assert strongly_connected_components(edges) == distinct(mutual)
        undirected = {a: [b for b in nodes if a == b or b in edges[a] or a in edges[b]] for a in nodes}
        linked = ([b for b in nodes if b in reachable(undirected, a)] for a in nodes)
        assert connected_components(edges) == distinct(linked)


def test_a_very_long_cycle_needs_no_recursion():
    ring = {node: [(node + 1) % 50_000] for node in range(50_000)}
    assert strongly_connected_components(ring) == connected_components(ring) == [list(ring)]
