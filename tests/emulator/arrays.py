"""Device arrays, computed by NumPy under CuPy's rules. The real CuPy package decides names and signatures."""

import inspect
import operator
import re
from functools import cache, partial
from types import SimpleNamespace

import cupy
import numpy as np
from cupy._core._routines_linalg import COMPUTE_TYPE_TF32

from tests.emulator.machine import MACHINE
from tests.emulator.streams import CudaError, Memory, current_queue, garbage

# The size of their result depends on the data, they check it on the host, or they call Thrust, which waits.
SYNCHRONISING = {
    "sort",
    "argsort",
    "nonzero",
    "flatnonzero",
    "argwhere",
    "unique",
    "bincount",
    "compress",
    "extract",
    "histogram",
}
TAKE_SEQUENCES = {"concatenate", "stack", "vstack", "hstack", "dstack", "column_stack", "ravel_multi_index"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "__imatmul__", "dot", "inner", "tensordot", "einsum"}
VIEWS = {"slice", "reshape", "view", "ravel", "transpose", "swapaxes", "squeeze", "broadcast_to"}
IN_PLACE = set()  # the names of the operators such as +=
_shuffler = np.random.default_rng(0)


def wrap(value):
    """NumPy's result as CuPy would give it: scalars are arrays of no dimensions."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array was mixed with device arrays.")
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def memories(value):
    if isinstance(value, tuple | list):
        return [memory for part in value for memory in memories(part)]
    return [value._memory] if isinstance(value, ndarray) else []


def compute(name, function, args, options):
    """Run a NumPy function on device arrays."""
    MACHINE.counts["operations"] += 1
    if name in SYNCHRONISING or (name == "where" and len(args) == 1):
        MACHINE.synchronise()
    if name in ("sort", "argsort"):
        if options.get("kind") not in (None, "stable"):
            raise ValueError("CuPy sorts with kind=None or 'stable' only.")
        options = {**options, "kind": "stable"}
    if name in PRODUCTS or name in vars(cupy.linalg):
        current_queue().refuse_in_capture("a call of cuBLAS or cuSOLVER")
    if name in PRODUCTS and MACHINE.compute_type == COMPUTE_TYPE_TF32:
        function = _in_tf32(function)
    result = _enqueue(name, function, args, options)
    return options["out"] if isinstance(options.get("out"), ndarray) else result


def _enqueue(name, function, args, options):
    """Run it as work of the current stream, unless it only makes a view."""
    values, named = unwrap(args), {key: unwrap(value) for key, value in options.items()}

    def run():
        with np.errstate(all="ignore"):
            return function(*values, **named)

    queue, used = current_queue(), memories([*args, *options.values()])
    if name in VIEWS:
        view = run()
        if not view.size or np.may_share_memory(view, values[0]):
            return wrap(view)
    with queue.work(used) as written:
        result = wrap(run())
        written.update(memory for memory in memories(result) if memory not in used)
        if "out" in options or result is None or name in IN_PLACE:
            written.update(memories(options.get("out", args[0])))
    if queue.capture:
        made = unwrap(result) if isinstance(result, ndarray) and result._memory not in used else None
        queue.capture.steps.append(lambda _: run() if made is None else np.copyto(made, run()))
    return result


def _in_tf32(function):
    def rounded(value):
        is_float32 = isinstance(value, np.ndarray) and value.dtype == np.float32
        return ((value.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32) if is_float32 else value

    return lambda *values, **named: function(*map(rounded, values), **named)


def in_any_order(*columns):
    """Atomic additions land in no fixed order, so float sums made with them do not repeat."""
    order = _shuffler.permutation(len(columns[0]))
    return [column[order] for column in columns]


@cache
def signature_check(reference):
    """A function that raises TypeError for the arguments that CuPy's `reference` would refuse."""
    try:
        return inspect.signature(reference).bind
    except (TypeError, ValueError):
        # Cython gives the signature in the docstring's first line, with C types before some names.
        found = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", (reference.__doc__ or "").partition("\n")[0])
        parameters = re.sub(r"\w+ (?=\w)|: [^,=]+", "", found[1]) if found else "*args, **options"
        return eval(f"lambda {parameters}: None")


def _index(key):
    """CuPy uploads host index arrays, reads device scalars in slices, and counts the entries of a mask."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    if isinstance(key, slice):
        return slice(*(None if end is None else int(end) for end in (key.start, key.stop, key.step)))
    if isinstance(key, np.ndarray | list):
        current_queue().refuse_in_capture("an upload of indices")
        MACHINE.transfer("uploads", np.asarray(key))
        return ndarray(np.array(key, None if len(key) else int))
    if isinstance(key, ndarray):
        MACHINE.counts["operations"] += 1
        if key.dtype == bool:
            MACHINE.synchronise()
    return key


def _assign(target, key, value):
    scattered = any(np.ndim(part) for part in (key if isinstance(key, tuple) else (key,)))
    given = np.array(value).astype(target.dtype) if scattered and np.ndim(value) else None
    target[key] = value
    if given is not None and ((target[key] != given) & (given == given)).any():
        raise ValueError("An index is assigned two different values; on a GPU either may win.")


def _download(queue, values, host):
    """Until the host has waited for the copy, its array holds garbage."""
    with queue.work([Memory.of(values)]):
        held, host[...] = values.copy(), garbage(host)
    queue.pending.append((queue.ticks, lambda: np.copyto(host, held, "no")))


def _upload(queue, values, host):
    def check():
        if host.tobytes() != held:
            raise CudaError("A host buffer was overwritten while its upload was in flight.")

    with queue.work([Memory.of(values)]) as written:
        held, values[...] = host.tobytes(), host
        written.add(Memory.of(values))
    queue.pending.append((queue.ticks, check))


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values):
        if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self._memory = values, Memory.of(values)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    @property
    def data(self):
        Memory.BY_ADDRESS[self._values.ctypes.data] = self._memory
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def device(self):
        from tests.emulator.cuda import Device

        return Device(self._memory.queue.device)

    def get(self, stream=None, order="C", out=None, blocking=True):
        MACHINE.transfer("downloads", self._values)
        out = np.empty_like(self._values, order=order) if out is None else out
        queue = self._copy(_download, out, stream)
        if blocking:
            MACHINE.synchronise(queue)
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set takes a NumPy array of the same dtype and shape.")
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        MACHINE.transfer("uploads", arr)
        self._copy(_upload, arr, stream)

    def _copy(self, copy, on_host, stream):
        queue = stream._queue if stream else current_queue(self._memory.queue.device)
        if queue.capture:
            queue.capture.save([self._memory])
            queue.capture.steps.append(partial(copy, values=self._values, host=on_host))
        else:
            copy(queue, self._values, on_host)
        return queue

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        reference, found = getattr(cupy.ndarray, name), getattr(self._values, name)
        if not callable(found):
            return wrap(found) if isinstance(found, np.ndarray) else found

        def method(*args, **options):
            signature_check(reference)(self, *args, **options)
            return compute(name, getattr(np.ndarray, name), (self, *args), options)

        return method

    def __getitem__(self, key):
        key = _index(key)
        return _enqueue("gather" if memories(key) else "slice", operator.getitem, (self, key), {})

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("A sequence on the host cannot be assigned to a device array.")
        MACHINE.counts["operations"] += 1
        _enqueue("assign", _assign, (self, _index(key), value), {})

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        from tests.emulator import stand_in

        return getattr(getattr(stand_in, ufunc.__name__), method)(*args, **options)

    def __array_function__(self, function, types, args, options):
        from tests.emulator import stand_in

        space = stand_in.linalg if function.__module__ == "numpy.linalg" else stand_in
        return getattr(space, function.__name__)(*args, **options)

    def __reduce__(self):
        return ndarray, (self.get(),)

    def __repr__(self):
        return f"device {self._values!r}"

    def __format__(self, specification):
        return format(self.get(), specification)


def _operator(name, in_place=False):
    def method(self, *others):
        if any(isinstance(other, list | tuple) for other in others):
            raise TypeError("Unsupported type <class 'list'>")
        result = compute(name, getattr(np.ndarray, name), (self, *others), {})
        return self if in_place else result

    setattr(ndarray, name, method)
    if in_place:
        IN_PLACE.add(name)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _operator(f"__{_name}__")
    _operator(f"__r{_name}__")
    _operator(f"__i{_name}__", in_place=True)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "divmod"):
    _operator(f"__{_name}__")
for _name in ("__bool__", "__int__", "__float__"):
    setattr(ndarray, _name, lambda self, _convert=operator.methodcaller(_name): _convert(self.get()))


class Ufunc:
    """CuPy's ufuncs have no `where`, and only a few have methods."""

    METHODS = {
        "reduce": {"add", "multiply"},
        "accumulate": {"add", "multiply"},
        "reduceat": {"add"},
        "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    }

    def __init__(self, name):
        self.name, self.ufunc = name, getattr(np, name)

    def __call__(self, *args, **options):
        if unknown := set(options) - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown} for CuPy's {self.name}")
        if any(isinstance(value, list | tuple) for value in args):
            raise TypeError("Unsupported type <class 'list'>")
        if isinstance(options.get("out"), tuple):
            (options["out"],) = options["out"]
        # NumPy hands its scalars to __array_ufunc__ as arrays of no dimensions, which CuPy takes.
        args = [value[()] if isinstance(value, np.ndarray) and not value.ndim else value for value in args]
        return compute(self.name, self.ufunc, args, options)

    def __getattr__(self, method):
        reference = getattr(cupy.ufunc, method)

        def call(*args, **options):
            if self.name not in self.METHODS.get(method, {self.name}):
                raise NotImplementedError(f"`cupy_{self.name}.{method}` is not supported yet")
            signature_check(reference)(self, *args, **options)
            return compute(method, self._at if method == "at" else getattr(self.ufunc, method), args, options)

        return call

    def _at(self, target, index, values):
        if target.dtype.itemsize < 4 and target.dtype != np.float16:
            raise TypeError(f"CuPy has no atomics for {target.dtype}.")
        if isinstance(index, np.ndarray) and np.shape(values)[:1] == index.shape and index.dtype != bool:
            index, values = in_any_order(index, values)
        self.ufunc.at(target, index, values)
