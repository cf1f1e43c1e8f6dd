"""The JSON API. It is public: see docs/player.md.

An open episode is read only on the event loop. Work in a thread opens a trace of its own.
"""

import math
import time
from itertools import islice
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.base.locations import find_root
from replay_runner.base.loose_json import mapping, parse
from replay_runner.player import edits, page, sweeps, texts, web
from replay_runner.player.catalogue import Catalogue, Filter, fork_tree, made_up_earlier
from replay_runner.player.comparison import comparison
from replay_runner.player.episode import Episode
from replay_runner.player.headline import KINDS, OUTCOMES
from replay_runner.player.jobs import Jobs
from replay_runner.player.terminal import session
from replay_runner.player.trace_cache import TraceCache
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep import history

_LARGEST_PAGE = 2000
_MOST_MATCHES = 500
_GIVE_WAY = 0.15


class Api:
    def __init__(self, store: Store) -> None:
        self._store, self._cache, self._catalogue = store, TraceCache(store), Catalogue(store)
        self.jobs = Jobs(store)
        self._last_stepped = 0.0

    def routes(self) -> list[Route]:
        return [
            Route("/episodes", self.episodes),
            Route("/episodes/{id}", self.episode),
            Route("/episodes/{id}/timeline", self.timeline),
            Route("/episodes/{id}/outline", self.outline),
            Route("/episodes/{id}/steps/{step:int}", self.step),
            Route("/episodes/{id}/steps/{step:int}/draft", self.draft),
            Route("/episodes/{id}/context", self.context),
            Route("/episodes/{id}/flags", self.flags),
            Route("/episodes/{id}/overview", self.overview),
            Route("/episodes/{id}/terminal", self.terminal),
            Route("/episodes/{id}/search", self.search),
            Route("/episodes/{id}/integrity", self.integrity),
            Route("/episodes/{id}/export", self.export),
            Route("/episodes/{id}/compare/{other}", self.compare),
            Route("/episodes/{id}/replay", self.replay, methods=["POST"]),
            Route("/episodes/{id}/fork", self.fork, methods=["POST"]),
            Route("/episodes/{id}/forks", self.forks),
            Route("/jobs/{number:int}", self.job, methods=["GET", "DELETE"]),
            Route("/sweeps", self.sweeps),
            Route("/sweeps/{id}", self.sweep),
            Route("/sweeps/{id}/accept", self.accept, methods=["POST"]),
        ]

    def _rest(self) -> float:
        """Returns how long reading the whole run gives way to someone who is stepping through it."""
        return max(0, self._last_stepped + _GIVE_WAY - time.monotonic())

    async def _episode(self, request: Request) -> Episode:
        head = request.query_params.get("head", "")
        return await self._cache.episode(request.path_params["id"], head)

    def episodes(self, request: Request) -> Response:
        given = request.query_params
        wanted = Filter(
            text=given.get("q", ""), tag=given.get("tag", ""), model=given.get("model", ""),
            outcome=web.choice(request, "outcome", OUTCOMES),
            role=web.choice(request, "role", KINDS), parent=given.get("parent", ""),
            folds=bool(given.get("folded")), under=given.get("under", ""),
            since=web.moment(request, "since", is_end=False),
            until=web.moment(request, "until", is_end=True),
        )  # fmt: skip
        offset, limit = web.integer(request, "offset", 0), web.integer(request, "limit", 50, 1)
        patience = web.number(request, "patience", math.inf)
        return web.answer(self._catalogue.search(wanted, offset, limit, patience))

    async def episode(self, request: Request) -> Response:
        return web.answer((await self._episode(request)).about())

    async def timeline(self, request: Request) -> Response:
        episode, offset = await self._episode(request), web.integer(request, "offset", 0)
        end = offset + min(web.integer(request, "limit", 200, 1), _LARGEST_PAGE)
        rows = await web.in_slices(map(episode.row, episode.numbers[offset:end]))
        total = len(episode.numbers)
        return web.answer({"rows": rows, "total": total, "next": end if end < total else None})

    async def outline(self, request: Request) -> Response:
        return web.answer({"rows": (await self._episode(request)).outline.rough_rows()})

    async def step(self, request: Request) -> Response:
        self._last_stepped = time.monotonic()
        return web.answer((await self._episode(request)).step(request.path_params["step"]))

    async def context(self, request: Request) -> Response:
        episode, given = await self._episode(request), request.query_params
        if bool(given.get("step")) == bool(given.get("at")):
            raise InputError("give either step=N or at=SECONDS.")
        step = web.integer(request, "step", 0, 1) or episode.step_at(web.number(request, "at", 0))
        return web.answer({"step": step, "context": episode.context(step) if step else None})

    async def flags(self, request: Request) -> Response:
        name, head = request.path_params["id"], request.query_params.get("head", "")
        return web.answer({"flags": await self._cache.flags(name, head, self._rest)})

    async def overview(self, request: Request) -> Response:
        episode = await self._episode(request)
        await web.in_slices(episode.read_all(), self._rest)
        return web.answer(episode.overview())

    def terminal(self, request: Request) -> Response:
        return web.answer({"terminal": session(self._cache.trace(request.path_params["id"]))})

    async def search(self, request: Request) -> Response:
        episode, query = await self._episode(request), request.query_params.get("q")
        if not query:
            raise InputError("give the text to search for as q=TEXT.")
        steps = episode.numbers
        found = await web.in_slices(texts.find(episode.words(step), query) for step in steps)
        matches = [
            {"step": step} | match for step, match in zip(steps, found, strict=True) if match
        ]
        return web.answer({"matches": matches[:_MOST_MATCHES], "total": len(matches)})

    def integrity(self, request: Request) -> Response:
        try:
            self._cache.trace(request.path_params["id"]).verify()
        except DamagedTrace as error:
            return web.answer({"intact": False, "problem": str(error)})
        return web.answer({"intact": True, "problem": ""})

    def export(self, request: Request) -> Response:
        trace = self._cache.trace(request.path_params["id"])
        trace.verify()
        saved_as = {"Content-Disposition": f'attachment; filename="{quote(trace.id)}.html"'}
        return Response(page.exported(trace), headers=saved_as, media_type="text/html")

    def compare(self, request: Request) -> Response:
        traces = (self._cache.trace(request.path_params[name]) for name in ("id", "other"))
        return web.answer(comparison(*traces))

    async def replay(self, request: Request) -> Response:
        options = parse(await request.body() or b"{}")
        code = mapping(options).get("code", "recorded")
        if not isinstance(options, dict) or code not in ("recorded", "current"):
            raise InputError('the body must be {"code": "recorded"} or {"code": "current"}.')
        trace = await run_in_threadpool(self._cache.trace, request.path_params["id"])
        return web.answer(await self.jobs.start("run", trace, [f"--code={code}"]), 202)

    def draft(self, request: Request) -> Response:
        trace = self._cache.trace(request.path_params["id"])
        call = web.integer(request, "call", 1, least=1)
        return web.answer(edits.draft(trace, request.path_params["step"], call))

    async def fork(self, request: Request) -> Response:
        flags = edits.flags_of(await request.body())
        trace = await run_in_threadpool(self._cache.trace, request.path_params["id"])
        return web.answer(await self.jobs.start("fork", trace, flags), 202)

    def forks(self, request: Request) -> Response:
        trace_id = self._cache.resolve(request.path_params["id"])
        tree = fork_tree(self._store.summaries(), trace_id)
        inherited = made_up_earlier(self._store, trace_id)
        return web.answer({"episodes": tree, "inherited": inherited})

    async def job(self, request: Request) -> Response:
        if request.method == "DELETE":
            self.jobs.cancel(request.path_params["number"])
        return web.answer(self.jobs.document(request.path_params["number"]))

    def sweeps(self, request: Request) -> Response:
        found = islice(history.newest_first(self._store), web.integer(request, "limit", 30, 1))
        return web.answer({"sweeps": [sweep.model_dump(exclude={"results"}) for sweep in found]})

    def sweep(self, request: Request) -> Response:
        found = sweeps.find(self._store, request.path_params["id"])
        return web.answer(sweeps.document(self._store, found))

    async def accept(self, request: Request) -> Response:
        body, store = await request.body(), self._store
        found = await run_in_threadpool(sweeps.find, store, request.path_params["id"])
        return web.answer(await run_in_threadpool(sweeps.accept, find_root(), store, found, body))
