"""The two questions that the core asks of a graph."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

import rustworkx

Node = TypeVar("Node", bound=Hashable)


def strongly_connected_components(edges: Mapping[Node, Iterable[Node]]) -> list[list[Node]]:
    """The groups in which every node leads to every other, and the nodes that lead to themselves."""
    nodes, graph = _as_graph(edges)
    return [
        [nodes[index] for index in sorted(group)]
        for group in sorted(rustworkx.strongly_connected_components(graph), key=min)
        if len(group) > 1 or graph.has_edge(group[0], group[0])
    ]


def connected_components(edges: Mapping[Node, Iterable[Node]]) -> list[list[Node]]:
    """The groups that no edge joins."""
    nodes, graph = _as_graph(edges)
    return [[nodes[index] for index in sorted(group)] for group in rustworkx.weakly_connected_components(graph)]


def _as_graph(edges: Mapping[Node, Iterable[Node]]) -> tuple[list[Node], "rustworkx.PyDiGraph[Node, None]"]:
    """Edges to nodes that are not keys of the mapping are left out."""
    index = {node: number for number, node in enumerate(edges)}
    graph: rustworkx.PyDiGraph[Node, None] = rustworkx.PyDiGraph()
    graph.add_nodes_from(list(index))
    graph.add_edges_from_no_data([(index[a], index[b]) for a, targets in edges.items() for b in targets if b in index])
    return list(index), graph
