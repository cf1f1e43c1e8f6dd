"""Has the kernel deny this process the network, for good."""

import ctypes
import errno
import platform
import struct

# socket, socketpair, connect, execve, execveat, ptrace, io_uring_setup, pidfd_getfd
_DENIED = {
    "x86_64": (0xC000003E, (41, 53, 42, 59, 322, 101, 425, 438)),
    "aarch64": (0xC00000B7, (198, 199, 203, 221, 281, 117, 425, 438)),
}
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES
_X32_CALLS = 0x40000000
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2


def deny_network() -> None:
    """Call before any thread starts. Sockets that are open, or are handed to us, keep working."""
    architecture, calls = _DENIED[platform.machine()]
    refuse = (_RETURN, 0, 0, _REFUSE)
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), refuse, (_LOAD, 0, 0, 0)]
    program += [(_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in calls:
        program += [(_JUMP_IF_EQUAL, 0, 1, call), refuse]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    zero = ctypes.c_ulong(0)
    if prctl(_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero) or prctl(
        _SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), description, zero, zero
    ):
        raise OSError(ctypes.get_errno(), "the kernel refused the proxy's seccomp filter")
