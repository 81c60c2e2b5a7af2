"""Find the components of a graph, in linear time and without recursion.

A graph maps each node to its targets. Targets that are not keys are ignored. Components, and the nodes in each, come
in the order of the keys.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def strongly_connected_components(edges: Mapping[Node, Collection[Node]]) -> list[list[Node]]:
    """Return the strongly connected components that contain a cycle, by Tarjan's algorithm."""
    low: dict[Node, int] = {}  # The lowest stack index that a node reaches. Past any index once it has left the stack.
    root_of: dict[Node, Node] = {}
    for start in edges:
        if start in low:
            continue
        low[start], stack, path = 0, [start], [(start, 0, iter(edges[start]))]
        while path:
            node, index, targets = path[-1]
            for target in targets:
                if target in low:
                    low[node] = min(low[node], low[target])
                elif target in edges:
                    low[target] = len(stack)
                    path.append((target, len(stack), iter(edges[target])))
                    stack.append(target)
                    break
            else:
                path.pop()
                if low[node] < index:
                    parent = path[-1][0]
                    low[parent] = min(low[parent], low[node])
                    continue
                if len(stack) > index + 1 or node in edges[node]:
                    root_of.update(dict.fromkeys(stack[index:], node))
                while len(stack) > index:
                    low[stack.pop()] = len(edges)
    return _group_by_root((node, root_of[node]) for node in edges if node in root_of) if root_of else []


def connected_components(edges: Mapping[Node, Iterable[Node]]) -> list[list[Node]]:
    """Return the connected components, ignoring the edges' direction, by union-find."""
    parent = {node: node for node in edges}

    def root(node: Node) -> Node:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for node, targets in edges.items():
        for target in targets:
            if target in parent:
                parent[root(target)] = root(node)
    return _group_by_root((node, root(node)) for node in edges)


def _group_by_root(pairs: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    groups: dict[Node, list[Node]] = {}
    for node, root in pairs:
        groups.setdefault(root, []).append(node)
    return list(groups.values())
