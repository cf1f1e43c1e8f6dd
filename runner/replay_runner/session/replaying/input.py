"""Gives a replayed agent the recorded input and signals, each at its point of the run."""

from replay_runner.session.answerer import Answerer
from replay_runner.session.replaying.pacer import Pacer
from replay_runner.trace.reader import Trace


async def give_input(recording: Trace, answerer: Answerer, pacer: Pacer) -> None:
    for event in recording.streams("stdin"):
        await pacer.reach(event.at)
        answerer.log.stream("stdin", event.body.read())
        answerer.sandbox.write_input(event.body.read())
    closings = recording.facts("stdin closed")
    if closings or recording.run.source:
        await pacer.reach(closings[0].at if closings else 0)
        answerer.log.fact("stdin closed")
        answerer.sandbox.end_input()
