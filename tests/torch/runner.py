"""Compiles a graph document with compilectl and runs it through the C API, on PyTorch's tensors."""

import ctypes as c
import functools
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from harness import BUILD

NONE, TENSOR, INTEGER, REAL, BOOLEAN, STRING, LIST, DTYPE, DEVICE = range(9)
GUARD_SIZE = 128
GUARD_BYTE = 0xA5

# Each type's name in a graph, and its code in DLPack.
DTYPES = {
    torch.bool: ("b8", 6),
    torch.uint8: ("u8", 1),
    torch.int8: ("i8", 0),
    torch.int16: ("i16", 0),
    torch.int32: ("i32", 0),
    torch.int64: ("i64", 0),
    torch.float16: ("f16", 2),
    torch.bfloat16: ("bf16", 4),
    torch.float32: ("f32", 2),
    torch.float64: ("f64", 2),
}
DTYPE_OF_CODE = {(code, dtype.itemsize * 8): dtype for dtype, (_, code) in DTYPES.items()}


class Failure(Exception):
    """An error from the compiler or the runtime."""


class DLTensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


class Value(c.Structure):
    pass


Value._fields_ = [
    ("kind", c.c_int),
    ("keyword", c.c_char_p),
    ("integer", c.c_int64),
    ("real", c.c_double),
    ("text", c.c_char_p),
    ("items", c.POINTER(Value)),
    ("count", c.c_size_t),
    ("tensor", DLTensor),
    ("owner", c.c_void_p),
    ("handle", c.c_void_p),
    ("release", c.c_void_p),
]


class Error(c.Structure):
    _fields_ = [("code", c.c_int), ("message", c.c_char * 1024)]


class Step(c.Structure):
    _fields_ = [("kind", c.c_int), ("name", c.c_char_p)]


class Call(c.Structure):
    _fields_ = [
        ("step", c.POINTER(Step)),
        ("arguments", c.POINTER(Value)),
        ("argument_count", c.c_size_t),
        ("results", c.POINTER(Value)),
        ("result_count", c.c_size_t),
    ]


class Signature(c.Structure):
    _fields_ = [
        ("hashes", c.c_char_p * 2),
        ("inputs", c.c_void_p),
        ("input_count", c.c_size_t),
        ("outputs", c.c_void_p),
        ("output_count", c.c_size_t),
    ]


CallFunction = c.CFUNCTYPE(c.c_bool, c.c_void_p, c.POINTER(Call), c.POINTER(Error))
AllocateFunction = c.CFUNCTYPE(
    c.c_bool, c.c_void_p, c.POINTER(c.c_size_t), c.POINTER(Value), c.POINTER(Error)
)


class Host(c.Structure):
    _fields_ = [
        ("context", c.c_void_p),
        ("call", CallFunction),
        ("calls_products", c.c_bool),
        ("trusts_ops", c.c_bool),
        ("allocate", AllocateFunction),
        ("observers_and_pool", c.c_void_p * 3),
        ("threads", c.c_int),
        ("copy_inputs", c.c_bool),
    ]


@functools.cache
def library():
    lib = c.CDLL(str(BUILD / "lib/libcompiled.so"))
    lib.compiled_program_open.restype = c.c_void_p
    lib.compiled_program_signature.restype = c.POINTER(Signature)
    lib.compiled_run.restype = c.c_bool
    return lib


def op_named(target):
    if target.startswith("higher_order."):
        wrapper = getattr(torch.ops.higher_order, target.split(".")[1])
        return lambda wrapped, **kwargs: wrapper(op_named(wrapped), **kwargs)
    return functools.reduce(getattr, target.split("."), torch.ops)


def compile_document(document, *options):
    return compile_text(json.dumps(document), *options)


def compile_text(text, *options):
    with tempfile.TemporaryDirectory() as directory:
        source, artifact = Path(directory, "graph.txt"), Path(directory, "artifact")
        source.write_text(text)
        command = [BUILD / "bin/compilectl", "submit", source, "-o", artifact, *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure((done.stderr + done.stdout)[:2000])
        return Program(artifact)


class Program:
    def __init__(self, artifact):
        error = Error()
        self.handle = c.c_void_p(library().compiled_program_open(bytes(artifact), c.byref(error)))
        if not self.handle:
            raise Failure(error.message.decode())
        self.signature = library().compiled_program_signature(self.handle).contents
        self.host_ops = []

    def __del__(self):
        library().compiled_program_free(self.handle)

    def __call__(self, *inputs):
        run = _Run(self.host_ops)
        values = (Value * len(inputs))()
        for value, given in zip(values, inputs, strict=True):
            run.store(value, given)
        outputs = (Value * self.signature.output_count)()
        host = Host(call=CallFunction(run.call), allocate=AllocateFunction(run.allocate))
        counts, error = (c.c_size_t(len(values)), c.c_size_t(len(outputs))), Error()
        if not library().compiled_run(
            self.handle, c.byref(host), values, counts[0], outputs, counts[1], c.byref(error)
        ):
            raise Failure(error.message.decode()) from run.host_error
        results = [run.load(output) for output in outputs]
        for output in outputs:
            library().compiled_value_release(c.byref(output))
        run.check_guards()
        return results


class _Run:
    """The host's side of one run. Outputs lie between guard bytes, in memory that is PyTorch's."""

    def __init__(self, host_ops):
        self.host_ops = host_ops
        self.host_error = None
        self.owners = [None]
        self.guarded = []
        self.arrays = []

    def own(self, tensor):
        self.owners.append(tensor)
        return len(self.owners) - 1

    def store(self, value, given):
        if not isinstance(given, torch.Tensor):
            value.kind = {bool: BOOLEAN, int: INTEGER, float: REAL}[type(given)]
            setattr(value, "real" if value.kind == REAL else "integer", given)
            return
        shape, strides = ((c.c_int64 * given.ndim)(*x) for x in (given.shape, given.stride()))
        self.arrays += [shape, strides]
        code, bits = DTYPES[given.dtype][1], given.itemsize * 8
        value.kind, value.owner = TENSOR, self.own(given)
        value.tensor = DLTensor(given.data_ptr(), (1, 0), given.ndim, code, bits, 1, shape, strides)

    def load_tensor(self, value):
        described = value.tensor
        dtype = DTYPE_OF_CODE[described.code, described.bits]
        shape, strides = described.shape[: described.ndim], described.strides[: described.ndim]
        if 0 in shape:
            return torch.empty_strided(shape, strides, dtype=dtype)
        address = described.data + described.byte_offset
        if not value.owner:
            span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
            data = bytearray(c.string_at(address, span * dtype.itemsize))
            return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides)
        storage = self.owners[value.owner].untyped_storage()
        offset = (address - storage.data_ptr()) // dtype.itemsize
        return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)

    def load(self, value):
        if value.kind == TENSOR:
            return self.load_tensor(value)
        if value.kind == LIST:
            return [self.load(item) for item in value.items[: value.count]]
        if value.kind == DTYPE:
            return DTYPE_OF_CODE[value.tensor.code, value.tensor.bits]
        if value.kind >= STRING:
            text = value.text.decode()
            return text if value.kind in (STRING, DEVICE) else getattr(torch, text)
        return [None, None, value.integer, value.real, bool(value.integer)][value.kind]

    def allocate(self, _context, size, memory, _error):
        block = torch.full([size[0] + 2 * GUARD_SIZE], GUARD_BYTE, dtype=torch.uint8)
        self.guarded.append(block)
        memory[0].tensor.data = block.data_ptr() + GUARD_SIZE
        memory[0].owner = self.own(block)
        return True

    def check_guards(self):
        for block in self.guarded:
            guards = torch.cat([block[:GUARD_SIZE], block[-GUARD_SIZE:]])
            if not (guards == GUARD_BYTE).all():
                raise Failure("a kernel wrote outside its output")

    def call(self, _context, pointer, _error):
        call = pointer.contents
        target = call.step.contents.name.decode()
        self.host_ops.append(target)
        arguments = call.arguments[: call.argument_count]
        try:
            results = op_named(target)(
                *[self.load(each) for each in arguments if not each.keyword],
                **{each.keyword.decode(): self.load(each) for each in arguments if each.keyword},
            )
        except Exception as error:
            self.host_error = error
            return False
        results = results if isinstance(results, tuple | list) else [results]
        for index in range(call.result_count):
            if call.results[index].kind != NONE:
                self.store(call.results[index], results[index])
        return True
