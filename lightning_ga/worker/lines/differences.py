"""Compares descriptions of plain state: what training has changed, and what a mutated gene would have."""

from collections.abc import Collection, Iterator
from typing import Any

from lightning_ga.worker.lines.plain_state import KEPT, SCALARS, Description, are_equal


def changes(after: Description, before: Description) -> Description:
    """`after`, with `KEPT` for all that is as in `before`."""
    if are_equal(after, before):
        return KEPT
    if not _are_alike(after, before):
        return after
    kind, name, content = after
    if kind == "object":
        parts = {key: changes(each, before[2].get(key, KEPT)) for key, each in content.items()}
        parts = {key: each for key, each in parts.items() if each is not KEPT}
        return (kind, name, parts) if parts else KEPT
    if kind == "dict":
        pairs = [(key, changes(a, b)) for (key, a), (_, b) in zip(content, before[2], strict=True)]
        return KEPT if all(each is KEPT for _, each in pairs) else (kind, name, pairs)
    return after


def rebased(state: Description, old: Description, new: Description, name: Any = None) -> Description:
    """`state`, of a training that began as `old`, as it would be had that begun as `new`."""
    if are_equal(old, new):
        return state
    if all(_is_node(each, "object") for each in (state, old, new)):
        # Another optimizer starts afresh, but at the same place in the schedule.
        is_same = old[1] == new[1]
        keys = {**new[2], **state[2]} if is_same else new[2]
        parts = _rebased_parts(keys, state[2], old[2], new[2], only=() if is_same else ["param_groups"])
        return "object", state[1] if is_same else new[1], parts
    if all(_is_node(each, "dict") and {type(key) for key, _ in each[2]} <= SCALARS for each in (state, old, new)):
        own, before, after = (dict(each[2]) for each in (state, old, new))
        return *new[:2], list(_rebased_parts({**after, **own}, own, before, after).items())
    if _is_node(state, "list") and _is_node(old, "list") and _are_alike(old, new):
        shared = [rebased(*each, name) for each in zip(state[2], old[2], new[2], strict=False)]
        added = state[2][len(shared) :]
        if name == "param_groups":  # Those that training has added change as the first does.
            added = [rebased(each, old[2][0], new[2][0]) for each in added]
        return *state[:2], shared + added
    if name in ("lr", "_last_lr") and all(type(each) is float for each in (state, old, new)) and old:
        return new if state == old else state * new / old  # The schedule keeps what it has made of the rate.
    return new


def _rebased_parts(keys: Any, state: Any, old: Any, new: Any, only: Collection[str] = ()) -> dict[Any, Description]:
    parts = {}
    for key in keys:
        if key in state and key in old and key in new and (not only or key in only):
            parts[key] = rebased(state[key], old[key], new[key], key)
        elif key in new and (only or key not in old):
            parts[key] = new[key]
        elif key not in old:  # Training has added it.
            parts[key] = state[key]
    return parts


def changed_places(description: Description, path: str = "") -> Iterator[str]:
    """The dotted names of the attributes in what `changes` returned."""
    if _is_node(description, "object"):
        for name, each in description[2].items():
            yield from changed_places(
                each, path if name.startswith("_") and _is_node(each, "dict") else f"{path}.{name}"
            )
    elif _is_node(description, "dict") and all(type(key) is str for key, _ in description[2]):
        for key, each in description[2]:
            yield from changed_places(each, f"{path}.{key}")
    elif not (_is_node(description, "kept") or _is_node(description, "weight")):
        yield path.removeprefix(".")


def _is_node(description: Description, kind: str) -> bool:
    return isinstance(description, tuple) and description[0] == kind


def _are_alike(a: Description, b: Description) -> bool:
    """Whether two descriptions are of one type, and have the same keys or length."""
    if not (isinstance(a, tuple) and isinstance(b, tuple) and a[:2] == b[:2]):
        return False
    if a[0] == "dict":
        return are_equal([key for key, _ in a[2]], [key for key, _ in b[2]])
    return a[0] != "list" or len(a[2]) == len(b[2])
