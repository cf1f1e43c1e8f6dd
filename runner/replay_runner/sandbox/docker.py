"""The Docker backend."""

import contextlib
import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from typing import Any

import docker
import docker.errors
import docker.types
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from replay_runner.errors import InputError, MachineError
from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.layout import HOSTNAME, INIT, Layout, system_links

LABEL = "replay-runner"
_EMPTY_IMAGE = "replay-runner-empty"
# The init enforces the limits and can say which was passed; the engine's are a backstop.
_LIMIT_HEADROOM = 1.25


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, docker.errors.APIError):
        return error.is_server_error()
    return isinstance(error, OSError)


_retried = retry(
    retry=retry_if_exception(_is_transient),
    stop=stop_after_attempt(3),
    wait=wait_exponential(0.2),
    reraise=True,
)


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise MachineError(
            f"Docker could not {action}: {cause}. Check the engine with `docker info`."
        ) from None


class DockerBackend:
    name = "docker"

    def __init__(self, *, may_fall_back: bool = True) -> None:
        try:
            self.api = docker.from_env(timeout=60).api
        except (docker.errors.DockerException, OSError, ValueError) as error:
            where = os.environ.get("DOCKER_HOST") or "the default socket"
            denied = " (permission denied)" if "Permission" in str(error) else ""
            other_way = ", or use `--backend local`" if may_fall_back else ""
            raise MachineError(
                f"no Docker engine answers at {where}{denied}. Start one{other_way}."
            ) from None
        self.container = ""

    def find_image(self, reference: str) -> Image:
        with explained(f"look up the image {reference}"):
            try:
                found = self._inspect(reference)
            except docker.errors.NotFound:
                raise InputError(
                    f"the engine has no image {reference}. Build, pull or load it first."
                ) from None
        variables = (found.get("Config") or {}).get("Env") or []
        return Image(found["Id"], dict(entry.partition("=")[::2] for entry in variables))

    @_retried
    def _inspect(self, reference: str) -> Any:
        return self.api.inspect_image(reference)  # type: ignore[no-untyped-call]

    @_retried
    def _empty_image(self) -> str:
        """An image with nothing but the host's top-level links, such as /bin to usr/bin."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, target in system_links().items():
                link = tarfile.TarInfo(path.lstrip("/"))
                link.type, link.linkname = tarfile.SYMTYPE, target
                tar.addfile(link)
        tag = hashlib.sha256(archive.getvalue()).hexdigest()[:12]
        try:
            self._inspect(f"{_EMPTY_IMAGE}:{tag}")
        except docker.errors.NotFound:
            self.api.import_image_from_data(archive.getvalue(), repository=_EMPTY_IMAGE, tag=tag)
        return f"{_EMPTY_IMAGE}:{tag}"

    def start(self, layout: Layout) -> None:
        mounts, user = layout.all_mounts(), f"uid={os.getuid()},gid={os.getgid()}"
        memory = int(layout.memory_mb * _LIMIT_HEADROOM) << 20
        scratch = f"rw,exec,size={layout.memory_mb}m,mode=1777,{user}"
        with explained("start the sandbox"):
            settings = self.api.create_host_config(
                network_mode="none",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                read_only=True,
                init=False,
                ipc_mode="private",
                # The container goes when the init does, also if the runner was killed.
                auto_remove=True,
                mem_limit=memory,
                memswap_limit=memory,
                pids_limit=int(layout.processes * _LIMIT_HEADROOM) + 8,
                sysctls={"net.ipv4.ip_unprivileged_port_start": "0"},
                log_config=docker.types.LogConfig(type="none"),
                tmpfs={m.target: scratch if m.writable else "ro" for m in mounts if not m.source},
                mounts=[
                    docker.types.Mount(m.target, m.source, type="bind", read_only=not m.writable)
                    for m in mounts
                    if m.source
                ],
            )
            settings["Init"] = False  # the SDK leaves a false value to the engine's default
            image = layout.image or self._empty_image()
            self.container = f"replay-{os.urandom(8).hex()}"
            self._create(image, settings)
            self.api.start(self.container)

    @_retried
    def _create(self, image: str, settings: docker.types.HostConfig) -> None:
        try:
            self.api.create_container(
                image,
                name=self.container,
                entrypoint=[INIT],
                command=[],
                working_dir="/",
                user=f"{os.getuid()}:{os.getgid()}",
                hostname=HOSTNAME,
                labels={LABEL: str(os.getpid())},
                healthcheck={"test": ["NONE"]},
                host_config=settings,
                use_config_proxy=False,
            )
        except docker.errors.APIError as error:
            if error.status_code != 409:  # an earlier attempt made it after all
                raise

    def failure(self) -> str | None:
        try:
            if self.api.inspect_container(self.container)["State"]["Running"]:
                return None
        except docker.errors.NotFound:
            pass
        except (docker.errors.DockerException, OSError):
            return "the Docker engine no longer answers"
        return (
            "its container stopped. The engine must run on this machine and share its files "
            "and sockets; if it does not, use `--backend local`"
        )

    def stop(self) -> None:
        container, self.container = self.container, ""
        # Errors mean that the container is gone or going, or that the engine is.
        with contextlib.suppress(docker.errors.DockerException, OSError):
            if container:
                with contextlib.suppress(docker.errors.APIError):
                    self.api.remove_container(container, force=True, v=True)
                self.api.wait(container, timeout=10, condition="removed")
        self.api.close()
