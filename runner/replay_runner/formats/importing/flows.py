"""mitmproxy's flow files."""

import re
from itertools import islice

from replay_mocks.exchange import Body, Ending, SocketMessage
from replay_runner.formats.importing import limits, normalize
from replay_runner.formats.importing.documents import plausible_time
from replay_runner.formats.importing.normalize import Reading
from replay_runner.views.text import count


def recognises(data: bytes) -> bool:
    return bool(re.match(rb"\d{2,12}:\d{1,3}:[a-z_]+[;,]", data))


def read(data: bytes) -> Reading:
    from replay_runner.proxy import flows  # mitmproxy takes a second to load

    try:
        every = list(islice(flows.read(data), limits.MOST_STEPS + 1))
    except flows.FlowError as error:
        raise limits.corrupt(str(error)) from None
    except flows.VersionError as error:
        raise limits.Unreadable(str(error)) from None
    limits.check_steps(len(every))
    whole = {flow.socket_id: flow for flow in every if flow and flow.socket_id}
    every = [flow for flow in every if not flow or whole.get(flow.socket_id, flow) is flow]
    found = [flow for flow in every if flow and flow.method != "CONNECT"]

    def since(time: float, start: float) -> float:
        try:
            return plausible_time(time) - start
        except ValueError as error:
            raise limits.corrupt(f"a flow's timestamp {error}") from None

    start = min((since(flow.request.began, 0) for flow in found), default=0)
    reading, shaper, emptied = (
        Reading("mitmproxy", started=start or None),
        normalize.Normalizer(),
        0,
    )
    for flow in found:
        asked, answer = flow.request, flow.response
        request = shaper.request(flow.method, flow.url, asked.headers, asked.body or b"")
        response = None
        if answer:
            head = flow.status, flow.reason, answer.headers
            response = shaper.response(request, *head, answer.body or b"")
        times = [since(time, start) for time in (asked.began, (answer or asked).began)]
        messages = [
            SocketMessage(
                sender="agent" if frame.from_client else "server", body=Body(frame.data),
                type="text" if frame.is_text else "binary", at=round(since(frame.time, start), 6),
            )
            for frame in flow.frames
        ]  # fmt: skip
        ended = max([since((answer or asked).ended, start), *(m.at for m in messages)])
        ending: Ending = "dropped" if flow.error else "complete" if answer else "open"
        reading.exchanges.append(
            normalize.exchange(
                request, response, (times[0], times[1], ended),
                ending=ending, error=flow.error, messages=messages,
            )
        )  # fmt: skip
        has_answer = answer.body is not None if answer else bool(flow.error)
        emptied += asked.body is None or not has_answer
    if emptied:
        reading.lacks_content(f"{count(emptied, 'flow')} saved before the end, or streamed past")
    if others := len(every) - len(found):
        reading.notes.append(f"left out {count(others, 'flow')} that carried no HTTP request")
    return reading
