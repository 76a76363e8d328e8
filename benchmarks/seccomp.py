"""Forbids io_uring in this process, as Docker's default profile does."""

import ctypes
import errno
import struct
import sys

_SETUP, _REGISTER = 425, 427  # io_uring's first and last system call, on x86 and Arm alike
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_LOAD, _IF_AT_LEAST, _IF_OVER, _RETURN = 0x20, 0x35, 0x25, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_FILTER = (  # an operation, how many to skip if true and if false, and its operand
    (_LOAD, 0, 0, 0),  # the call's number
    (_IF_AT_LEAST, 0, 2, _SETUP),
    (_IF_OVER, 1, 0, _REGISTER),
    (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM),
    (_RETURN, 0, 0, _ALLOW),
)


def forbid_io_uring() -> None:
    """For good, in this thread and all that it starts. Other systems than Linux have none to forbid."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _FILTER))
        program = ctypes.create_string_buffer(struct.pack("HP", len(_FILTER), ctypes.addressof(code)))
        if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(
            _PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program), 0, 0
        ):
            raise OSError(ctypes.get_errno(), "this system takes no seccomp filter")
