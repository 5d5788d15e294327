"""MUNGE credentials, through libmunge. Both calls block on the local munged."""

import ctypes
import os
from functools import cache

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

_OPTION_SOCKET = 8


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError as error:
        raise PbsError(errors.BAD_CREDENTIAL, f"MUNGE is not installed: {error}") from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_strerror.restype = ctypes.c_char_p
    library.free.argtypes = [ctypes.c_void_p]
    library.free.restype = None
    return library


def _context(socket_path: str) -> ctypes.c_void_p:
    context = ctypes.c_void_p(_library().munge_ctx_create())
    if socket_path:
        _library().munge_ctx_set(context, _OPTION_SOCKET, os.fsencode(socket_path))
    return context


def _check(outcome: int) -> None:
    if outcome:
        raise PbsError(errors.BAD_CREDENTIAL, f"MUNGE: {_library().munge_strerror(outcome).decode()}")


def encode(payload: bytes, socket_path: str = "") -> bytes:
    """A credential that vouches for this process's uid and gid, without a final NUL."""
    library = _library()
    context = _context(socket_path)
    credential = ctypes.c_void_p()
    try:
        _check(library.munge_encode(ctypes.byref(credential), context, payload, len(payload)))
        return ctypes.string_at(credential)
    finally:
        library.free(credential)
        library.munge_ctx_destroy(context)


def decode(credential: bytes, socket_path: str = "") -> tuple[int, int, bytes]:
    """The uid, gid and payload of a credential. A forged, expired or replayed one raises PbsError."""
    library = _library()
    context = _context(socket_path)
    payload = ctypes.c_void_p()
    length = ctypes.c_int()
    uid = ctypes.c_uint()
    gid = ctypes.c_uint()
    try:
        _check(library.munge_decode(credential, context, *map(ctypes.byref, (payload, length, uid, gid))))
        return uid.value, gid.value, ctypes.string_at(payload, length.value) if payload else b""
    finally:
        library.free(payload)
        library.munge_ctx_destroy(context)
