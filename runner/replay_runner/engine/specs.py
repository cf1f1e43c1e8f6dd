"""Turns a trace's description of a run into the `RunSpec` of its recording or of a replay."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from replay_runner.base.locations import STORE_NAME
from replay_runner.engine import environment, streams
from replay_runner.sandbox.layout import SYSTEM_FOLDERS
from replay_runner.sandbox.spec import RunSpec
from replay_runner.trace.events import Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.stand_ins import StandIns

if TYPE_CHECKING:  # a recorded agent would wait for these to load
    from replay_runner.engine.replaying.files import StartingFiles
    from replay_runner.engine.sandbox_spec import SandboxSpec


def _common(run: Run, seed: bytes, variables: Mapping[str, str]) -> RunSpec:
    return RunSpec(
        command=run.command,
        environment=variables,
        workspace=run.workspace,
        cwd=run.cwd,
        seed=seed,
        entropy_scheme=run.entropy_scheme,
        umask=run.umask,
        descriptors=run.descriptors,
        outputs=dict(run.outputs),
        sockets=run.sockets,
        sees_every_write=bool(run.evidence),
        streams=streams.numbers_for_init(run.streams),
        terminal_modes=streams.modes_for_init(run.streams),
    )


def for_recording(run: Run, seed: bytes, store: str) -> RunSpec:
    if run.image:
        spec = replace(
            _common(run, seed, environment.in_sandbox(run.environment)), quiet=SYSTEM_FOLDERS
        )
    else:
        spec = _common(run, seed, environment.on_host(os.environ))
    return replace(spec, collects=True, store=store)


def for_replay(
    recording: Trace,
    run: Run,
    seed: bytes,
    stand_ins: StandIns,
    start: "StartingFiles",
    sandbox_spec: "SandboxSpec",
) -> RunSpec:
    locks = (fact.value.partition(" ") for fact in recording.facts("lock refused"))
    was_on_host = run.hostname and not run.image
    complete = environment.in_replay_of_host if was_on_host else environment.in_sandbox
    variables = {name: stand_ins.text(value) for name, value in run.environment.items()}
    return replace(
        _common(run, seed, complete(variables)),
        command=stand_ins.texts(run.command),
        clock_start=run.clock_start,
        readings=run.readings.read(),
        quiet=(*SYSTEM_FOLDERS, *(mount.target for mount in sandbox_spec.shown if mount.source)),
        store=os.path.join(run.workspace, STORE_NAME) if run.watched else "",
        statuses=stand_ins.data(start.statuses),
        listings=stand_ins.data(start.listings),
        refused_locks=[(int(number), path) for number, _, path in locks if number.isdecimal()],
    )
