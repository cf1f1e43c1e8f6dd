"""Decides each TLS handshake of a recording: which certificate the client is shown, if any.

The client's first message goes to the forwarder, which shakes hands with the real server and says
how its certificate stands. The proxy then shows one that stands alike, or passes the bytes on.
"""

from collections.abc import Callable
from dataclasses import replace

from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.recording.reach import Reach, executable_of
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.proxy.standing import Standing
from replay_runner.sandbox.observer import Attempt

_LONG_HANDSHAKE = 0.2
"""A client that leaves sooner has not timed out. Browsers drop connections that they do not need."""
_NODES = ("node", "nodejs", "bun")
_TRUST_REMEDY = (
    "If it does trust that server, name the server's CA file in $SSL_CERT_FILE, or for Node in "
    "$NODE_EXTRA_CA_CERTS; docs/network.md has the ways."
)


class Handshakes:
    def __init__(
        self, recorder: Answerer, forwarder: Callable[[], Link], warn: Callable[[str], None]
    ) -> None:
        self._recorder, self._forwarder, self._warn = recorder, forwarder, warn
        self.reach = Reach()
        self.identities: dict[str, tuple[str, str]] = {}
        """By address, the files of the client certificate that the forwarder is to show."""
        self._waiting_since: dict[int, float] = {}
        """The connections whose client has not been answered yet."""
        self._hellos: dict[int, tuple[m.Hello, int]] = {}
        """Handshakes that may be judged again, with the number of CA files that were known."""
        self._shown: dict[int, Standing] = {}
        self._of_node: set[int] = set()
        self._waited_for: set[tuple[int, str]] = set()
        self._served: set[tuple[int, str]] = set()
        """Each process, with the addresses to which it has sent a request."""

    def begin(self, hello: m.Hello) -> None:
        self._waiting_since[hello.connection] = self._recorder.log.now()
        spawn(self._ask_forwarder(hello, self._recorder.attempts[hello.connection]))

    async def _ask_forwarder(self, hello: m.Hello, attempt: Attempt) -> None:
        if attempt.is_watched:  # the init reports the client's CA files on another channel
            await self._recorder.sandbox.catch_up()
            self._pass_on_roots(attempt)
            self._hellos[attempt.id] = hello, self.reach.files_heard
        hello.has_key = self.reach.has_key(attempt.process)
        hello.identity = self.identities.get(attempt.address, ())
        self._forwarder().send(hello)

    def _pass_on_roots(self, attempt: Attempt) -> bool:
        if roots := self.reach.new_roots(attempt.process):
            self._forwarder().send(m.Roots(data=roots))
        return bool(roots)

    def on_judged(self, verdict: m.Certify | m.NoHandshake) -> None:
        """Takes the forwarder's word on the real server."""
        number = verdict.connection
        attempt, asked = self._recorder.attempts[number], self._hellos.pop(number, None)
        if number not in self._waiting_since:
            return
        if isinstance(verdict, m.NoHandshake):
            error = verdict.error
            del self._waiting_since[number]
            self._warn(f"a request to {attempt.address} failed: {error}.")
            self._recorder.note_connection(number, "refused", "tls", error)
            self._recorder.proxy.send(m.Close(number))
            return
        standing = verdict.standing
        obstacle = self.reach.obstacle(attempt, standing)
        if asked and (obstacle or standing.scope == "nobody"):
            spawn(self._look_again(verdict, attempt, *asked))
            return
        del self._waiting_since[number]
        if verdict.is_mutual:
            self._pass_on_unread(attempt, "the server asks for its certificate")
        elif obstacle:
            self._pass_on_unread(attempt, obstacle)
        else:
            self._show(attempt, standing)

    async def _look_again(
        self, verdict: m.Certify, attempt: Attempt, hello: m.Hello, heard: int
    ) -> None:
        """Decides again once the client's CA files are all known, before it is refused or passed on."""
        if (attempt.process, attempt.address) not in self._waited_for:
            await self.reach.until_client_waits(attempt, self._recorder.sandbox.catch_up)
            self._waited_for.add((attempt.process, attempt.address))
        has_more = self._pass_on_roots(attempt) or self.reach.files_heard > heard
        if has_more and verdict.standing.scope == "nobody":
            self._forwarder().send(hello)
        else:
            self.on_judged(verdict)

    def _show(self, attempt: Attempt, standing: Standing) -> None:
        executable = executable_of(attempt)
        self._shown[attempt.id] = standing
        if executable in _NODES:
            self._of_node.add(attempt.id)
        self._recorder.log.fact("certificate", f"{attempt.address} {standing}")
        # Chromium's private roots are in a database that we do not read, so it gets the machine's.
        if not attempt.is_watched or "chrom" in executable or "headless" in executable:
            standing = standing.with_one_bundle()
        self._recorder.proxy.send(m.Certify(attempt.id, standing))

    def _pass_on_unread(self, attempt: Attempt, obstacle: str) -> None:
        self._recorder.note_connection(attempt.id, "opaque", "tls", obstacle)
        self._warn(
            f"the traffic of `{attempt.program}` to {attempt.address} is passed on and not recorded, "
            f"because {obstacle}. A replay will block it; docs/network.md has the remedies."
        )
        self._forwarder().send(m.PassOn(attempt.id))
        self._recorder.proxy.send(m.PassOn(attempt.id))

    def follow(self, message: Message) -> None:
        """Learns from a message of the proxy's what a client made of its handshake."""
        number = message.connection
        attempt = self._recorder.attempts[number]
        if isinstance(message, m.RequestHead):
            self._served.add((attempt.process, attempt.address))
        elif isinstance(message, m.Rejected):
            self._warn(
                f"`{attempt.program}` rejected the certificate for {attempt.host}. {_TRUST_REMEDY}"
            )
            if "connection closed" not in message.error:
                self._note_rejection(attempt)
        elif isinstance(message, m.Close) and number in self._waiting_since:
            if self._recorder.log.now() - self._waiting_since.pop(number) > _LONG_HANDSHAKE:
                self._recorder.note_connection(number, "timed out", "tls")
        elif isinstance(message, m.Close) and number in self._of_node:
            self._note_rejection(attempt)

    def _note_rejection(self, attempt: Attempt) -> None:
        """Notes a rejected certificate, unless the process sent a request there and so dropped a spare."""
        if attempt.id in self._shown and (attempt.process, attempt.address) not in self._served:
            self.reach.note_rejection(attempt, self._shown[attempt.id])

    def name_silent_clients(self) -> None:
        """Warns of clients that sent nothing. Node checks a certificate after the handshake, and hangs up."""
        recorder = self._recorder
        clients = [recorder.attempts[number] for number in self._shown]
        heard = {
            (a.program, a.address) for a in clients if recorder.used[a.id] or a.id in recorder.noted
        }
        for attempt in clients:
            if (attempt.program, attempt.address) in heard:
                continue
            if attempt.id in self._of_node and self._shown[attempt.id].scope == "machine":
                lacking = replace(self._shown[attempt.id], scope="own")  # a sandbox has that root
                recorder.log.fact("certificate", f"{attempt.program}@{attempt.address} {lacking}")
            self._warn(
                f"`{attempt.program}` began TLS with {attempt.host} and sent nothing. "
                f"It may have rejected the certificate. {_TRUST_REMEDY}"
            )
