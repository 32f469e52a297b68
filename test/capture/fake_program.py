"""A program for fake_driver.c. It lays out the driver's structs from cuda.h by itself."""

import ctypes as c
import os
import signal
import struct
import sys

PTX = b"""
.version 8.0
.target sm_90
.address_size 64
.const .align 4 .b8 gain[4];
.global .u32 unused;
.entry _ZN4demo5scaleE4Rows (.param .align 8 .b8 rows[32]) {
    .reg .b32 %i, %count, %x, %gain;
    .reg .b64 %from, %to;
    .reg .pred %outside;
    mov.u32 %i, %tid.x;
    ld.param.u32 %count, [rows];
    setp.ge.s32 %outside, %i, %count;
    @%outside ret;
    ld.param.u64 %from, [rows+8];
    ld.param.u64 %to, [rows+16];
    mad.wide.u32 %from, %i, 4, %from;
    mad.wide.u32 %to, %i, 4, %to;
    ld.global.b32 %x, [%from];
    ld.const.b32 %gain, [gain];
    mul.rn.f32 %x, %x, %gain;
    st.global.b32 [%to], %x;
}
.entry other () { ret; }
"""
driver = c.CDLL("libcuda.so.1")
driver.fakeAllocate.restype = c.c_uint64
kept = []


def address(data):
    kept.append(c.create_string_buffer(data))
    return c.addressof(kept[-1])


def pack(layout, *values):
    return address(struct.pack(layout, *values))


def call(name, arguments, kernel=0, parameters=0):
    driver.fakeCall(name.encode(), *map(c.c_void_p, (arguments, kernel, parameters)))


def floats(*values):
    array = (c.c_float * len(values)).from_address(driver.fakeAllocate(4 * len(values)))
    array[:] = values
    return array


def kernel(name, sizes, module=0, body=lambda: 0):
    kept.append(c.CFUNCTYPE(c.c_int, c.c_void_p)(lambda _: body() or 0))
    function = c.cast(kept[-1], c.c_void_p).value
    return pack(
        "4P", address(name.encode()), pack(f"{len(sizes) + 1}N", *sizes, 0), module, function
    )


def launch(function, *images, cluster=None):
    parameters = pack(f"{len(images)}P", *map(address, images))
    sizes = (cluster or 1, 1, 1, 4, 1, 1, 0)
    if cluster is None:
        call("cuLaunchKernel", pack("P7I3P", function, *sizes, 0, parameters, 0), function)
    else:
        config = pack("7I2PI", *sizes, 0, pack("5I52x", 4, 0, cluster, 1, 1), 1)
        call("cuLaunchKernelEx", pack("4P", config, function, parameters, 0), function)


def scale():
    """Three launches that each scale elements 4 to 6 of one array into elements 1 to 3."""
    rows, gain = floats(*range(8)), floats(2)
    module = c.addressof(gain)
    call("cuModuleLoadData", pack("2P", pack("P", module), address(PTX)))
    for name in (b"gain", b"unused"):
        call("cuModuleGetGlobal_v2", pack("4P", pack("P", module), 0, module, address(name)))

    def body():
        rows[1:4] = [gain[0] * x for x in rows[4:7]]

    function, start = kernel("_ZN4demo5scaleE4Rows", [32], module, body), c.addressof(rows)
    for _ in range(3):
        launch(function, struct.pack("i2P2i", 3, start + 16, start + 4, 0, -5))
        gain[0] += 1
    print(list(rows))


def machine_code():
    tensor, image = floats(*range(64)), bytes(range(128))
    sizes = pack("2Q", 8, 4), pack("Q", 64), pack("2I", 4, 2), pack("2I", 1, 1)
    start = c.addressof(tensor)
    call("cuTensorMapEncodeTiled", pack("P2i5P4i", address(image), 7, 2, start, *sizes, 0, 1, 0, 0))
    launch(kernel("closed", [128, 8, 2]), image, struct.pack("P", start + 256), b"\7\0", cluster=2)


def graph():
    call("cuStreamBeginCapture_v2", 0)
    launch(kernel("in_graph", []))
    call("cuStreamEndCapture", 0)


def crash():
    sys.stdout.flush()
    launch(kernel("fatal", [], body=lambda: os.kill(os.getpid(), 9)))


def interrupt():
    os.killpg(0, signal.SIGINT)


def fail():
    sys.exit(7)


if __name__ == "__main__":
    for step in sys.argv[1:]:
        globals()[step]()
