"""The structures and constants of nvImageCodec's C interface, which change with its minor version."""

import ctypes
from ctypes import c_char, c_char_p, c_float, c_int, c_size_t, c_uint8, c_uint32, c_void_p
from typing import Any

VERSION = (0, 9)

SUCCESS = 1
"""Of one image."""
ALLOCATOR_FAILURES = (5, 15)
HYBRID_BACKEND, HARDWARE_BACKEND = 3, 4
IGNORE_LOAD_HINT = 1
SRGB, PLANAR_RGB, UINT8, DEVICE_BUFFER = 1, 7, 0x0802, 1


def _structure(tag: int, **fields: Any) -> Any:
    """A structure that starts, as they all do, with its tag, its size and a link."""

    class Structure(ctypes.Structure):
        _fields_ = (("tag", c_int), ("size", c_size_t), ("next", c_void_p), *fields.items())

        def __init__(self, **values: Any) -> None:
            super().__init__(tag, ctypes.sizeof(self), **values)

    return Structure


Properties = _structure(1, version=c_uint32, cuda_version=c_uint32)
Extension = _structure(
    27,
    instance=c_void_p,
    id=c_char_p,
    version=c_uint32,
    interface_version=c_uint32,
    create=c_void_p,
    destroy=c_void_p,
)
InstanceInfo = _structure(
    2,
    load_builtin_modules=c_int,
    load_extension_modules=c_int,
    extension_modules_path=c_char_p,
    create_debug_messenger=c_int,
    debug_messenger=c_void_p,
    message_severity=c_uint32,
    message_category=c_uint32,
)
DecodeParams = _structure(5, apply_exif_orientation=c_int)
Orientation = _structure(7, rotated=c_int, flip_x=c_int, flip_y=c_int)
Plane = _structure(
    12,
    width=c_uint32,
    height=c_uint32,
    row_stride=c_size_t,
    num_channels=c_uint32,
    sample_type=c_int,
    precision=c_uint8,
)
ImageInfo = _structure(
    11,
    codec_name=c_char * 256,
    color_spec=c_int,
    chroma_subsampling=c_int,
    sample_format=c_int,
    orientation=Orientation,
    num_planes=c_uint32,
    planes=Plane * 32,
    buffer=c_void_p,
    buffer_kind=c_int,
    cuda_stream=c_void_p,
)
BackendParams = _structure(29, load_hint=c_float, load_hint_policy=c_int)
Backend = _structure(17, kind=c_int, params=BackendParams)
ExecutionParams = _structure(
    30,
    device_allocator=c_void_p,
    pinned_allocator=c_void_p,
    max_num_cpu_threads=c_int,
    executor=c_void_p,
    device_id=c_int,
    pre_init=c_int,
    skip_pre_sync=c_int,
    num_backends=c_int,
    backends=ctypes.POINTER(Backend),
)
