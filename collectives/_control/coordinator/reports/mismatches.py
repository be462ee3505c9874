"""Reports on ranks whose histories disagree."""

from ...protocol.messages import Report
from ...protocol.records import Calls
from ...wording import agree, by_value, in_group, name_ranks, table
from ..group_logs import FORGOTTEN, GroupLog
from ..roster import Member, Roster
from .parts import SAME_ORDER, compose, fate_of

_REMEDIES = {
    "dtype": "Convert the arrays to one dtype first, with astype().",
    "count": "Pass the same number of elements everywhere.",
    "size": "Pass buffers of the same number of bytes everywhere, or use the matching v-call.",
    "shape": "Pad the short array, or reduce it to a fixed shape first.",
    "op": "Pass the same op everywhere.",
    "axis": "Pass the same axes, and the same uneven=, everywhere.",
    "layout": "Give every rank the same keys, or as many items, and each item the same dtype and shape.",
    "grid": "Pass the same shape, and the same periodic=, everywhere.",
    "root": "The root is a rank within the group: pass the same number everywhere.",
}


def mismatch(log: GroupLog, number: int, roster: Roster) -> Report:
    where = in_group(log.group, log.members)
    if number == FORGOTTEN:
        return _forgotten_mismatch(log, where)
    calls = {rank: call for rank in log.members if (call := log.call(rank, number))}
    absent = [rank for rank in log.members if rank not in calls]
    sides = by_value({rank: call.check for rank, call in calls.items()})
    rows = [(rank, (calls[rank].site, calls[rank].text)) for side in sides for rank in side]
    rows += [(rank, ("", _absence(log, roster[rank], number))) for rank in absent]
    if len(sides) > 1:
        few = [rank for side in sides[:-1] for rank in side]
        head = f"{agree(few, 'disagrees', 'disagree')} with {name_ranks(sides[-1])} on collective #{number}{where}."
        advice, involved = _advice([calls[side[0]] for side in sides]), list(calls)
    else:
        behind = [rank for rank in absent if log.calls_of(rank) < number]
        head = f"{name_ranks(behind or absent)} never made collective #{number}{where}, as others did."
        advice, involved = [SAME_ORDER, "Look for a loop or a branch that depends on the rank."], list(log.members)
    return compose("MismatchError", [head, *table(rows), *advice], involved, log.group)


def _absence(log: GroupLog, member: Member, number: int) -> str:
    calls = log.calls_of(member.rank)
    if calls >= number:
        return f"has gone on to collective #{calls}, and no longer remembers this one"
    if member.said_goodbye and member.rank not in log.histories:
        return "exited, and never made this group"
    if member.rank in log.closed:
        return f"closed the group or exited after {calls} collective{'s' * (calls != 1)}"
    return fate_of(member) if member.gone else "had not reached it"


def _advice(calls: list[Calls]) -> list[str]:
    differing = [term for term in ("call", *_REMEDIES) if len({call.terms.get(term) for call in calls}) > 1]
    if not differing or "call" in differing:
        return [SAME_ORDER, "Look for a call that only some ranks make, or a loop that some leave early."]
    name = calls[0].terms.get("call", "A collective")
    remedies = _REMEDIES | _remedy_for_shapes(name, calls)
    advice = [f"{name} needs the same {' and '.join(differing)} on every rank.", *map(remedies.__getitem__, differing)]
    if name in ("all_reduce", "reduce") and "dtype" in differing and all(map(_is_python_number, calls)):
        advice.append(f"For Python numbers, where an int may meet a float, use {name}_object().")
    if len({call.site for call in calls}) > 1 and "root" not in differing:
        advice.append("The calls are on different lines, so also look for one that only some ranks make.")
    return advice


def _remedy_for_shapes(name: str, calls: list[Calls]) -> dict[str, str]:
    """Only a reduction has to be padded."""
    if name == "all_to_all":
        return {"shape": "For blocks of any shapes, use all_to_all_v()."}
    if name == "shared_array":
        return {"shape": "Pass the same shape everywhere.", "dtype": "Pass the same dtype everywhere."}
    if name not in ("gather", "all_gather"):
        return {}
    rests = {call.shape[: calls[0].axis] + call.shape[calls[0].axis + 1 :] for call in calls}
    if len(rests) == 1:
        return {"shape": "To join pieces of different lengths, pass uneven=True on every rank."}
    return {"shape": f"uneven=True lets only the joined axis differ. For arrays of any shapes, use {name}_v()."}


def _is_python_number(call: Calls) -> bool:
    return call.terms.get("shape") == "()" and call.terms.get("dtype") in ("bool", "int64", "float64", "complex128")


def _forgotten_mismatch(log: GroupLog, where: str) -> Report:
    head = f"{name_ranks(log.histories)} disagreed on a collective{where}, too long ago to say which. Their last were:"
    last = {rank: call for rank in sorted(log.histories) if (call := log.call(rank, log.calls_of(rank)))}
    rows = [(rank, (call.site, f"#{log.calls_of(rank)} {call.text}")) for rank, call in last.items()]
    advice = "Look for a call in which two ranks both took themselves for the root."
    return compose("MismatchError", [head, *table(rows), SAME_ORDER, advice], log.histories, log.group)


def unnoticed(found: list[Report]) -> str:
    if not found:
        return ""
    others = len({report.case for report in found}) - 1
    more = f" {others} more group{'s' * (others > 1)} ended in an error too." * (others > 0)
    return f"{found[0].kind}: {found[0].text}\nNo call raised this error: it showed only at close or exit.{more}"
