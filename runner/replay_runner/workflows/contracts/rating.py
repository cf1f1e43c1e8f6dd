"""Rates what changed in a server's tool list, and in one reply. Nothing here calls a server."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.matching.differences import leaves
from replay_mocks.matching.fields import path_text
from replay_runner.base.loose_json import mapping
from replay_runner.workflows.contracts import results, schemas
from replay_runner.workflows.contracts.format import Call, Contract, Json, Place, Shape, Tool
from replay_runner.workflows.contracts.report import Change, Rating

type Rated = tuple[str, Change, list[Place]]

# For each hint, the value on which a client may relax, and the value that holds without it.
_HINTS = {
    "readOnlyHint": (True, False), "destructiveHint": (False, True),
    "idempotentHint": (True, False), "openWorldHint": (False, True),
}  # fmt: skip


def rate_listing(contract: Contract, listed: Mapping[str, Json]) -> Iterator[Rated]:
    added = sorted(listed.keys() - contract.tools.keys() - set(contract.unused_tools))
    for name, tool in contract.tools.items():
        calls = {place: call for place, call in contract.calls(name) if not call.listed_later}
        if not calls:
            continue
        if name in listed:
            changes = _definition_changes(tool.definition, listed[name], calls)
            yield from ((name, change, places) for change, places in changes)
        elif tool.definition or any(not call.error for call in calls.values()):
            if successor := _successor(name, tool, {new: listed[new] for new in added}):
                added.remove(successor)
            what = f"renaming `{name}` to `{successor}`" if successor else f"removing `{name}`"
            yield name, Change("breaking", "tool", what), list(calls)
    if contract.unused_tools or any(tool.definition for tool in contract.tools.values()):
        for name in added:
            yield "", Change("compatible", "tool", f"new tool `{name}`"), []
    for name in contract.unused_tools:
        if name not in listed:
            yield "", Change("compatible", "tool", f"removing `{name}`, which no trace calls"), []


def rate_later_listing(place: Place, call: Call, listed: Mapping[str, Json]) -> Iterator[Change]:
    """Rates the list that a server has after the calls before this one."""
    definition = call.listed_later.definition if call.listed_later else None
    if call.tool in listed:
        for change, _ in _definition_changes(definition, listed[call.tool], {place: call}):
            yield change
    elif definition:
        yield Change("breaking", "tool", f"no longer adding `{call.tool}` to the list")


def _successor(name: str, tool: Tool, added: Mapping[str, Json]) -> str | None:
    """A new tool with the same arguments; of several, the one with the nearest name."""
    if not tool.definition:
        return None
    arguments = schemas.properties(tool.definition.get("inputSchema"))
    alike = [n for n, d in added.items() if schemas.properties(d.get("inputSchema")) == arguments]
    return next(iter(difflib.get_close_matches(name, alike, 1, 0 if arguments else 0.6)), None)


def _definition_changes(
    old: Json | None, new: Json, calls: Mapping[Place, Call]
) -> Iterator[tuple[Change, list[Place]]]:
    working = {place: call for place, call in calls.items() if not call.error}
    before, after = (old or {}).get("inputSchema", {}), new.get("inputSchema")
    try:
        schemas.violations(after, {})
        arguments = list(_argument_changes(before, after, working, is_known=old is not None))
    except schemas.UnusableSchema as error:
        what = "an input schema that cannot be used"
        arguments = [(Change("breaking", "schema", what, str(error)), list(calls))]
    yield from arguments
    if old is None:
        return
    if before != after and not arguments:
        detail = _first_difference(before, after)
        yield Change("compatible", "schema", "a changed input schema", detail), list(calls)
    if old.get("outputSchema") and not new.get("outputSchema"):
        yield Change("breaking", "schema", "removing the output schema"), list(working)
    elif old.get("outputSchema") != new.get("outputSchema"):
        detail = _first_difference(old.get("outputSchema"), new.get("outputSchema"))
        yield Change("compatible", "schema", "a changed output schema", detail), list(working)
    if old.get("description") != new.get("description"):
        yield Change("compatible", "tool", "a changed description"), list(calls)
    for hint, (promise, default) in _HINTS.items():
        was, now = (mapping(d.get("annotations")).get(hint, default) for d in (old, new))
        if was != now:
            rating: Rating = "breaking" if was is promise else "compatible"
            what = f"`{hint}` going from {str(was).lower()} to {str(now).lower()}"
            yield Change(rating, "annotation", what), list(calls)


def _first_difference(before: Any, after: Any) -> str:
    for leaf in leaves(before, after):
        return f"{path_text(leaf.path) or 'it'} was {leaf.recorded!r} and is {leaf.replayed!r}"
    return ""


def _refusals(before: Any, after: Any, arguments: Json) -> Iterator[Change]:
    """Leaves out what the recorded schema forbade too, since the server took it all the same."""
    try:
        known = {
            (error.json_path, error.message) for error in schemas.violations(before, arguments)
        }
    except schemas.UnusableSchema:
        known = set()
    for error in schemas.violations(after, arguments):
        if (error.json_path, error.message) in known:
            continue
        path = [str(key) if isinstance(key, str) else "*" for key in error.absolute_path]
        if error.validator == "required":
            for name in schemas.required(error.schema):
                if name not in mapping(error.instance):
                    what = f"new required argument `{'.'.join([*path, name])}`"
                    yield Change("breaking", "argument", what)
        else:
            subject = f"argument `{'.'.join(path)}`" if path else "the arguments"
            what = f"a changed `{error.validator}` of {subject}"
            yield Change("breaking", "argument", what, error.message)


def _argument_changes(
    before: Any, after: Any, calls: Mapping[Place, Call], *, is_known: bool
) -> Iterator[tuple[Change, list[Place]]]:
    for place, call in calls.items():
        yield from ((change, [place]) for change in _refusals(before, after, call.arguments))
    old, new = schemas.properties(before), schemas.properties(after)
    for name in sorted(old.keys() | new.keys()) if is_known else ():
        passing = [place for place, call in calls.items() if name in call.arguments]
        omitting = [place for place in calls if place not in passing]
        if name not in new:
            # A server that ignores it fails no call, and no longer does what it was asked.
            rating: Rating = "breaking" if passing else "compatible"
            yield Change(rating, "argument", f"removing argument `{name}`"), passing
        elif name in schemas.required(after):
            continue
        elif name not in old:
            yield Change("compatible", "argument", f"new optional argument `{name}`"), []
        elif "default" in (was := mapping(old[name])):
            now = mapping(new[name]).get("default", was["default"])
            if now != was["default"]:
                what, detail = f"a new default for `{name}`", f"{was['default']!r} is now {now!r}"
                change = Change("breaking" if omitting else "compatible", "argument", what, detail)
                yield change, omitting


def rate_reply(tool: Tool, listed: Json, call: Call, reply: Message) -> Iterator[Change]:
    failure = results.failure_of(reply)
    if call.error and not failure:
        yield Change("breaking", "error", "success in place of an error", call.error.message)
    elif call.error and failure and failure.code != call.error.code:
        was, now = (
            "isError" if f.code is None else f"code {f.code}" for f in (call.error, failure)
        )
        yield Change("compatible", "error", f"an error with {now} in place of {was}")
    elif failure and not call.error:
        yield Change("breaking", "call", "an error in place of a result", failure.message)
    elif not failure:
        result = jsonrpc.result(reply)
        if not isinstance(result.get("content"), list):
            yield Change("breaking", "result", "a result with no `content` list")
        yield from _schema_misfits(result, listed, tool.definition or {})
        yield from rate_shape(call.result_shape or {}, results.shape_of(result), tool.result_shape)


def _schema_misfits(result: Json, listed: Json, recorded: Json) -> Iterator[Change]:
    current, earlier = listed.get("outputSchema"), recorded.get("outputSchema")
    for whose, schema in (("its", current), ("the recorded", earlier != current and earlier)):
        try:
            errors = schemas.violations(schema, result.get("structuredContent")) if schema else []
        except schemas.UnusableSchema as error:
            yield Change("breaking", "schema", "an output schema that cannot be used", str(error))
            continue
        if errors:
            what = f"a result that does not fit {whose} output schema"
            yield Change("breaking", "result", what, f"{errors[0].json_path}: {errors[0].message}")


def _is_under(path: str, parents: list[str]) -> bool:
    return any(path.startswith((f"{parent}.", f"{parent}[")) for parent in parents)


def rate_shape(recorded: Shape, live: Shape, ever_seen: Shape) -> Iterator[Change]:
    """A type that another recorded call of the tool had at the same path is no change."""
    settled: list[str] = []
    for path in sorted(recorded.keys() | live.keys()):
        if _is_under(path, settled):
            continue
        was, now = recorded.get(path, ()), live.get(path, ())
        if not was:
            if path not in ever_seen:
                yield Change("compatible", "result", f"new result field `{path}`")
        elif not now and path.endswith("[]"):
            yield Change("breaking", "result", f"an empty list at `{path.removesuffix('[]')}`")
        elif not now:
            yield Change("breaking", "result", f"removing result field `{path}`")
        elif not set(now) <= {*was, *ever_seen.get(path, ())}:
            what = f"result field `{path}` going from {' or '.join(was)} to {' or '.join(now)}"
            yield Change("breaking", "result", what)
        elif set(now) & set(was):
            continue
        settled.append(path)
