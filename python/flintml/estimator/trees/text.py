"""A tree in the words of MLlib's ``toDebugString``, for where there is no JVM to ask."""

import math
from decimal import Decimal

from flintml.compute.tree import Tree


def describe_tree(tree: Tree, indent: int) -> str:
    lines: list[str] = []
    waiting: list[tuple[int | str, int]] = [(0, indent)]  # a node or a line, and its indent
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, str):
            lines.append(f"{' ' * depth}{node}\n")
        elif tree.feature[node] < 0:
            waiting.append((f"Predict: {java_text(tree.prediction[node])}", depth))
        else:
            left, right = (f"(feature {tree.feature[node]} {test})" for test in _tests(tree, node))
            waiting += [(int(tree.right[node]), depth + 1), (f"Else {right}", depth)]
            waiting += [(node + 1, depth + 1), (f"If {left}", depth)]
    return "".join(lines)


def _tests(tree: Tree, node: int) -> tuple[str, str]:
    if not tree.arity[node]:
        threshold = java_text(tree.threshold[node])
        return f"<= {threshold}", f"> {threshold}"
    listed = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
    categories = "{" + ",".join(map(java_text, listed)) + "}"
    return f"in {categories}", f"not in {categories}"


def java_text(number: float) -> str:
    """As Java spells a double."""
    number = float(number)
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "-" * (number < 0) + "Infinity"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    exact = Decimal(repr(abs(number)))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return f"{'-' * (number < 0)}{digits[0]}.{digits[1:] or 0}E{exact.adjusted()}"
