"""Compares two traces' HTTP exchanges."""

from itertools import zip_longest

from replay_mocks import hooks
from replay_mocks.exchange import Exchange, header
from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import ABSENT, Difference, leaves
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import body_fields, path_text, request_fields
from replay_mocks.matching.matcher import Match, Matcher
from replay_mocks.matching.rules import download_remedy
from replay_mocks.protocols import GRPC, is_http, protocol_of, server_launched_by
from replay_mocks.protocols.grpc import deadline_of, ran_out_of_time
from replay_runner.calls import repeats
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.events import EXHAUSTED, Http
from replay_runner.verdict import base_urls, conversation, effects, timers
from replay_runner.verdict.advice import Advice
from replay_runner.verdict.causes import Causes
from replay_runner.verdict.findings import SPARED_DOWNLOAD, Findings, place_of, subject
from replay_runner.verdict.order import OrderComparer
from replay_runner.verdict.report import Divergence, Nearest, Place, Tolerated
from replay_runner.verdict.source_mask import SourceMask, said_in

_CLEARLY_LONGER = 0.25
_TIME_TO_CONNECT = 2
_UNSEEN_TRAFFIC = (
    "the source did not see all requests, so it may have missed this one. Hook the tool that makes "
    "it, or declare a tool container"
)
_UNSEEN_APPROVAL = (
    "the source did not see approvals, and a replay gives none by itself. "
    "Record the run with `replay record` or `replay gateway`"
)


class ExchangeComparer:
    def __init__(
        self, old: Ownership, new: Ownership, comparer: Comparer, findings: Findings
    ) -> None:
        self._traces = recorded, replayed = old.trace, new.trace
        self._comparer, self._findings = comparer, findings
        self._is_its_replay = (replayed.run.role, replayed.run.parent) == ("replay", recorded.id)
        self.source_mask = SourceMask(recorded, replayed)
        self._spare, self._replayed_spare = old.spare, new.spare
        self._ledger = effects.Ledger(recorded, replayed)
        self._advice = Advice(recorded, replayed)
        self._whole: dict[tuple[bool, int], Http] = {}
        olds = self._counted(old.exchanges, in_replay=False)
        news = self._counted(new.exchanges, in_replay=True)
        repeated = () if recorded.run.source else olds
        self._polls = {e.step: poll for poll in repeats.polls(repeated) for e in poll}
        self._beats = [
            (beats, [e for e in news if repeats.sameness(e.request) == key])
            for key, beats in repeats.heartbeats(repeated).items()
        ]
        beating = {id(beat) for both in self._beats for beats in both for beat in beats}
        self._recorded = {e.step: e for e in olds if id(e) not in beating}
        self._replayed = [e for e in news if id(e) not in beating]
        self._matcher = Matcher(list(self._recorded.values()), comparer, self._spare)
        self._last_step = max((event.step for event in recorded.events), default=1)
        self._latest_paired = 0
        self.pairs: list[tuple[Exchange, Http]] = []

    def _counted(self, exchanges: list[Http], *, in_replay: bool) -> list[Http]:
        counted = []
        for exchange in exchanges:
            if reason := self._comparer.rules.reason_to_skip(exchange.request):
                if not is_http(exchange):
                    continue  # run metadata: no difference to list
                side = {"replayed" if in_replay else "recorded": subject(exchange)}
                self._findings.tolerated.append(
                    Tolerated(
                        step=exchange.step, replay_step=exchange.step if in_replay else None,
                        subject=subject(exchange), reason=reason, **side,
                    )
                )  # fmt: skip
            elif not self.source_mask.is_unseen_hook(exchange.request):
                counted.append(self.source_mask.of(exchange))
                self._whole[in_replay, exchange.step] = exchange
        return counted

    def compare(self) -> None:
        for replayed in self._replayed:
            match = self._match(replayed)
            if match.recorded:
                self._compare_pair(match.recorded, replayed, match.comparison)
            elif replayed.step not in self._replayed_spare:
                self._extra(replayed, match)
        for recorded in self._matcher.unused():
            self._missing(recorded)
        asked = set(map(subject, self._replayed)) if self._spare else set()
        for step in sorted(filter(self._matcher.is_unused, self._spare)):
            self._spared(self._recorded[step], asked)
        self._compare_order()
        for beats in self._beats:
            others = list(self._recorded.values()), self._replayed
            timers.compare_heartbeat(beats, others, self._findings)
            self._findings.effects += self._ledger.rows(beats[0][0], next(iter(beats[1]), None))

    def _is_poll_of_other_length(
        self, recorded: Exchange, more: int, replay_step: int | None = None
    ) -> bool:
        """Lists a poll that a deadline ended a little sooner or later, and returns whether it is one."""
        poll = self._polls.get(recorded.step)
        if not (
            poll and Doubt.REPEATS in self._findings.allowed and 0 < more <= repeats.leeway(poll)
        ):
            return False
        place = Place(step=poll[-1].step, replay_step=replay_step, subject=subject(recorded))
        values = f"{len(poll)} times", "more often" if replay_step else "less often"
        self._findings.tolerate(place, [Difference(("poll",), *values, Doubt.REPEATS)])
        return True

    def _spared(self, recorded: Exchange, asked: set[str]) -> None:
        name, reason = subject(recorded), "taken for a hooked tool's own request"
        if self.source_mask.is_tool_span(recorded):
            if name in asked:  # the tool is hooked, so this call would have been seen
                self._missing(recorded)
                return
            reason = "a span of a tool with no hook: only what the model was told of it is compared"
        self._findings.tolerated.append(
            Tolerated(step=recorded.step, subject=name, recorded=name, reason=reason)
        )

    def _match(self, replayed: Http) -> Match:
        """Returns an exchange's match. A replay says whose answer it got, but is compared afresh."""
        if self._is_its_replay and self._matcher.is_unused(replayed.answered_from):
            return self._matcher.pair(self._recorded[replayed.answered_from], replayed)
        if self._is_its_replay and replayed.response:
            return self._matcher.explain_miss(replayed)
        return self._matcher.match(replayed)

    def _compare_pair(self, recorded: Exchange, replayed: Http, comparison: Comparison) -> None:
        self.pairs.append((recorded, replayed))
        self._latest_paired = max(self._latest_paired, recorded.step)
        place, findings = place_of(recorded, replayed), self._findings
        comparisons = [comparison, *self._messages(recorded, replayed)]
        real = [difference for each in comparisons for difference in each.real]
        causes = Causes(recorded, replayed) if real else None
        for difference in real:
            assert causes
            findings.changed(place, difference, *causes.of(difference))
        findings.tolerate(
            place, [difference for each in comparisons for difference in each.tolerated]
        )
        if protocol_of(recorded) is GRPC:
            self._compare_deadlines(recorded, replayed)
        findings.effects += self._ledger.rows(recorded, replayed, changed=bool(real))
        if self._is_its_replay and replayed.answered_by in ("variation", "override"):
            return  # the fork says what it put in the answer's place
        is_live = replayed.answered_by in ("model", "server")
        if self._is_its_replay and replayed.answered_from and not is_live:
            self._compare_patience(recorded, replayed)
        else:
            self._compare_answers(recorded, replayed)

    def _compare_deadlines(self, recorded: Exchange, replayed: Exchange) -> None:
        """Reports another deadline. A call says only what is left of it, which connecting has shortened."""
        old, new = deadline_of(recorded), deadline_of(replayed)
        if max(old, new) > 1.5 * min(old, new) + _TIME_TO_CONNECT:
            texts = (f"{seconds:.3g} s".replace("inf s", "none") for seconds in (old, new))
            difference, place = Difference(("deadline",), *texts), place_of(recorded, replayed)
            self._findings.doubt(place, difference, Doubt.WAIT, "deadline changed")

    def _messages(self, recorded: Exchange, replayed: Exchange) -> list[Comparison]:
        comparisons = []
        for sender in ("agent",) if self._is_its_replay else ("agent", "server"):
            sides = ([m for m in e.messages if m.sender == sender] for e in (recorded, replayed))
            for index, (old, new) in enumerate(zip_longest(*sides)):
                texts = [m if m and m.type != "close" else None for m in (old, new)]
                if old and new and bool(texts[0]) == bool(texts[1]):
                    comparisons.append(self._matcher.pair_messages(recorded, old, new))
                elif any(texts):  # who closes first is a race
                    said, says = (body_fields(m.body.read()) if m else ABSENT for m in texts)
                    position = (
                        recorded.messages.index(old) if old else len(recorded.messages) + index
                    )
                    comparisons.append(
                        Comparison([Difference(("websocket", position), said, says)])
                    )
        return comparisons

    def _compare_patience(self, recorded: Exchange, replayed: Exchange) -> None:
        """Reports an agent that did not stay for the recorded answer, or an answer that ran out."""
        if replayed.error == EXHAUSTED:
            cause = EXHAUSTED
        elif replayed.ending in ("cancelled", "open") and recorded.ending in (
            "complete",
            "dropped",
        ):
            reached = recorded.at
            if recorded.response and replayed.response:
                times = [recorded.response.at, *(at for _, at in recorded.response.pieces())]
                reached = times[min(len(replayed.response.chunks), len(times) - 1)]
            if (
                recorded.messages
                or server_launched_by(recorded)
                or recorded.finished_at - reached < _CLEARLY_LONGER
                or (ran_out_of_time(recorded) and ran_out_of_time(replayed))
            ):
                return
            cause = "the agent gave up before the answer had ended"
        else:
            return
        difference = Difference(("ending",), recorded.ending, replayed.ending)
        self._findings.changed(place_of(recorded, replayed), difference, cause)

    def _compare_answers(self, recorded: Exchange, replayed: Http) -> None:
        is_live = replayed.answered_by == "model"  # its ids and chunks are never the recorded ones

        def fields(exchange: Exchange, *, in_replay: bool) -> dict[str, object]:
            response = exchange.response
            if response is None:
                return {"status": None, "ending": exchange.ending}
            whole = self._whole[in_replay, exchange.step]
            body = said_in(whole) if is_live else self.source_mask.answer(whole)
            if body is None:
                body = body_fields(response.body.read(), header(response.headers, "content-type"))
            return {"status": response.status, "ending": exchange.ending, "body": body}

        moment = self._comparer.moment(recorded.ended_at, replayed.ended_at)
        old, new = fields(recorded, in_replay=False), fields(replayed, in_replay=True)
        comparison = self._comparer.compare(
            old, new, moment, path=("response",), url=recorded.request.url
        )
        for difference in comparison.real:
            self._findings.changed(place_of(recorded, replayed), difference, "answer changed")
        self._findings.tolerate(place_of(recorded, replayed), comparison.tolerated)

    def _extra(self, replayed: Http, match: Match) -> None:
        nearest, cause, detail = match.nearest, "request not in the recording", ""
        surplus = match.times_asked - match.times_recorded
        if nearest and self._is_poll_of_other_length(nearest, surplus, replayed.step):
            return
        if match.times_asked:
            times = "1 time" if match.times_recorded == 1 else f"{match.times_recorded} times"
            cause = f"request recorded {times}, asked {match.times_asked}"
        elif remedy := download_remedy(replayed.request.url):
            cause = "first-run download"
            detail = f"a cache was warm in the recording and is cold here; {remedy}"
        elif self.source_mask.lacks and (
            remedy := base_urls.remedy(self._matcher.unused(), replayed)
        ):
            detail = remedy
        elif (
            "hooks" in self.source_mask.lacks and replayed.request.url == f"{hooks.PREFIX}approval"
        ):
            detail = _UNSEEN_APPROVAL
        elif "traffic" in self.source_mask.lacks and replayed.request.url != conversation.URL:
            rule = self._advice.for_request(replayed)
            detail = _UNSEEN_TRAFFIC + (rule and f", or {rule}")
        elif nearest:
            first = next(leaves(request_fields(nearest), request_fields(replayed)), None)
            detail = f"it differs from the nearest at {path_text(first.path)}" if first else ""
        due = min(self._latest_paired + 1, self._last_step)
        self._findings.divergences.append(
            Divergence(
                step=due, replay_step=replayed.step, kind="extra",
                subject=subject(replayed), replayed=subject(replayed), cause=cause, detail=detail,
                nearest=Nearest(step=nearest.step, subject=subject(nearest)) if nearest else None,
            )
        )  # fmt: skip
        self._findings.effects += self._ledger.rows(None, replayed)

    def _missing(self, recorded: Exchange) -> None:
        step, name = recorded.step, subject(recorded)
        unasked = sum(self._matcher.is_unused(e.step) for e in self._polls.get(step, ()))
        if self._is_poll_of_other_length(recorded, unasked):
            return
        if download_remedy(recorded.request.url) and recorded.request.method in ("GET", "HEAD"):
            self._findings.tolerated.append(
                Tolerated(step=step, subject=name, recorded=name, reason=SPARED_DOWNLOAD)
            )
            return
        self._findings.divergences.append(
            Divergence(
                step=step, kind="missing", subject=name, recorded=name, cause="request not made"
            )
        )
        self._findings.effects += self._ledger.rows(recorded, None)

    def _compare_order(self) -> None:
        pairs = [
            pair
            for pair in self.pairs
            if not (download_remedy(pair[0].request.url) or pair[0].step in self._spare)
        ]
        # An outside source does not say which thread sent what.
        are_seen = not any(trace.run.source for trace in self._traces)
        OrderComparer(
            self._traces,
            pairs,
            lambda e: are_seen and self._ledger.calls.may_write(e),
            self._findings,
        ).compare()
