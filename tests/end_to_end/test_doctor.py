import json
import shutil
import subprocess

import pytest

from tests.support.project import BIN

CLAIMS = ("network", "files", "privileges")


def by_name(done):
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    return {check["name"]: (check["status"], check["detail"]) for check in report["checks"]}


@pytest.mark.quick
def test_a_sound_machine_passes_and_is_left_as_it_was(project, backend, tmp_path):
    project.env["TMPDIR"] = str(project.write("../tmp/mark", "").parent)
    checks = by_name(project.cli("doctor", "--json", "--backend", backend))
    assert list(checks) == ["settings", "store", "engine", "kernel", "sandbox", *CLAIMS]
    assert {status for status, _ in checks.values()} == {"ok"}
    assert f"on the {backend} backend" in checks["sandbox"][1]
    assert [path.name for path in (*project.root.iterdir(), *(tmp_path / "tmp").iterdir())] == [
        "replay.toml", "mark",
    ]  # fmt: skip


def test_the_proof_fails_on_a_sandbox_that_leaks(project, tmp_path):
    """Its bubblewrap shares the network and the temporary folder. The network is this test's own."""
    temporary = project.write("../tmp/mark", "").parent
    leaky = project.write(
        "../bin/bwrap",
        f"""\
        #!{BIN / "python"}
        import os, sys
        *flags, init = (word for word in sys.argv if word != "--unshare-net")
        del flags[flags.index("--file"):flags.index("--file") + 3]
        os.execv("{shutil.which("bwrap")}", [*flags, "--bind", "{temporary}", "{temporary}", init])
        """,
    )
    leaky.chmod(0o755)
    start_loopback = (
        "import fcntl, socket, struct; "
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
    )
    script = (
        f'python -c "{start_loopback}" && echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start '
        "&& exec replay doctor --json --backend local"
    )
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", "sh", "-c", script],
        env=project.env | {"PATH": f"{leaky.parent}:{project.env['PATH']}", "TMPDIR": temporary},
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    checks = by_name(done)
    assert [checks[name][0] for name in CLAIMS] == ["failed", "failed", "ok"], checks
    assert "reached a TCP listener" in checks["network"][1]
    for leak in ("changed a host file in its", "changed a host file outside", "could read"):
        assert leak in checks["files"][1]


def test_each_fault_is_named_and_nothing_passes_untried(project, tmp_path):
    project.write("replay.toml", "[sandbox]\nmemory = 1")
    project.write(".replay", "a file")
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine"
    said = project.cli("doctor", "--backend", "docker", status=1).stdout
    assert [line.split()[:2] for line in said.splitlines() if line[0] != " "] == [
        ["FAILED", "settings"], ["FAILED", "store"], ["FAILED", "engine"],
        *(["skipped", name] for name in ("kernel", "sandbox", *CLAIMS)),
    ]  # fmt: skip
    for remedy in ("Did you mean `memory_mb`?", "set REPLAY_STORE", "Start one"):
        assert remedy in said


def use_bwrap(project, script):
    project.write("../bin/bwrap", f"#!/bin/sh\n{script}\n").chmod(0o755)
    project.env["PATH"] = f"{project.root.parent / 'bin'}:{project.env['PATH']}"


def test_the_local_backend_needs_no_capability(project):
    """Ubuntu's profile for bubblewrap denies them to whatever it runs."""
    use_bwrap(project, f'case "$*" in *--cap-add*) exit 1; esac; exec {shutil.which("bwrap")} "$@"')
    assert "FAILED" not in project.cli("doctor", "--backend", "local").stdout


def test_a_restriction_by_apparmor_is_named_with_its_remedy(project):
    """The setting is a file in this command's own mount namespace."""
    use_bwrap(project, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    restricted = (
        "mount -t tmpfs none /proc/sys/kernel && "
        'echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns && exec "$@"'
    )
    wrapper = "unshare", "--map-root-user", "--mount", "sh", "-c", restricted, "sh"
    done = project.cli("doctor", "--json", "--backend", "local", wrapper=wrapper, status=1)
    status, said = by_name(done)["sandbox"]
    assert status == "failed" and "uid map: Permission denied" in said
    assert "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict" in said


def test_an_engines_refusal_is_quoted(project, server):
    """The engine is played, and refuses every container."""

    def engine(handler):
        if "/containers/create" in handler.path:
            return handler.reply(b'{"message": "unknown mount option"}', 400)
        if "shared-" in handler.path:
            return handler.reply(b'{"message": "not found"}', 404)
        if "/containers/json" in handler.path:
            return []
        return {"ApiVersion": "1.44", "Id": "a"}

    project.record("true")
    server.default, project.env["DOCKER_HOST"] = engine, f"tcp://127.0.0.1:{server.port}"
    assert "unknown mount option" in by_name(project.cli("doctor", "--json"))["engine"][1]
    error = project.cli("run", "run", "--backend", "docker", status=2).stderr
    assert "unknown mount option" in error


def test_podman_is_given_its_own_mount_options(project, server):
    """Played as Podman 5.8 answers: it refuses `uid=`, and copies into a tmpfs unless told not to."""

    def engine(handler):
        if "/containers/create" in handler.path or "shared-" in handler.path:
            return handler.reply(b'{"message": "not found"}', 404)
        if "/containers/json" in handler.path:
            return []
        return {"ApiVersion": "1.44", "Components": [{"Name": "Podman Engine"}]}

    server.default, project.env["DOCKER_HOST"] = engine, f"tcp://127.0.0.1:{server.port}"
    project.record("true")
    project.cli("run", "run", "--backend", "docker", status=2)
    asked = next(seen.json() for seen in server.requests if "/containers/create" in seen.path)
    options = list(asked["HostConfig"]["Tmpfs"].values())
    assert options and all("uid=" not in text and "notmpcopyup" in text for text in options)
