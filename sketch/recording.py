"""WorkloadSketch: validates and records ops, and hands them to the compiler."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sketch.cpu.machine import TARGETS
from sketch.description import describe, replay
from sketch.errors import ValidationError, refusals_led_by
from sketch.ir.graph import Graph, Input, Node
from sketch.locks import no_fork
from sketch.numpy_api import as_op
from sketch.ops import attributes as read
from sketch.ops.application import Application, apply, copy_of
from sketch.ops.base import Recordable
from sketch.ops.builder import Value, constant
from sketch.ops.looping import Body
from sketch.ops.profiles import Judge, read_profile
from sketch.tensor import Tensor
from sketch.tensor_info import QASYMM8, TensorInfo, brief, check_shape, check_type, is_swapped

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from sketch.workload import Workload

# Inputs, constants and ops together.
MAX_STEPS = 100_000
MAX_THREADS = 1024
TARGET_NAMES = (*TARGETS, "opencl")


@dataclass(frozen=True)
class Status:
    """Says whether an op is valid, and is true if so. `validate_op` returns one.

    output: the `TensorInfo` of the op's result, or None if the op is refused.
    reason: why the op is refused, or an empty string.
    """

    output: TensorInfo | None = None
    reason: str = ""

    def __bool__(self) -> bool:
        return self.output is not None


class WorkloadSketch:
    """Records a graph of ops, which `compile` turns into a `Workload`.

    `profile="acl"` accepts only what Arm Compute Library's dynamic fusion does.

    >>> import sketch as sk
    >>> s = sk.WorkloadSketch()
    >>> x = s.input((1, 3, 8, 8), "float32", layout="NCHW")
    >>> s.validate_op(sk.Pool2d("max", 2), x).output
    TensorInfo((1, 3, 4, 4), 'float32', 'NCHW')
    """

    def __init__(self, profile: str | None = None) -> None:
        self._steps: list[Application | Value] = []
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._checks: list[Node] = []
        # A tensor keeps the values of such an array and not its bytes, which `view` would show.
        self._has_swapped_bytes = False
        # Which of a model's nodes is being recorded.
        self._label = ""
        # Which line of a jit function is.
        self._line: tuple[str, int] | None = None
        self._set_profile(read_profile(profile))

    def _set_profile(self, profile: str | None) -> None:
        self._profile = profile
        self._judge = Judge(profile, self._steps, self._outputs) if profile else None

    @property
    def profile(self) -> str | None:
        """The name of the extra rules that its ops must keep: "acl", or None."""
        return self._profile

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """The `TensorInfo` of each input so far, by name, in order."""
        return {name: value.info for name, value in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """The `TensorInfo` of each output so far, by name, in order."""
        return {name: value.info for name, value in self._outputs.items()}

    def input(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike,
        layout: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Adds the workload's next argument, and returns the `Tensor` that stands for it.

        layout: the names of the axes, such as "NHWC". Pooling and convolution need one.
        name: its key in a call by dict. The defaults are "input0", "input1" and so on.
        """
        with refusals_led_by("input:"):
            info = TensorInfo(shape, dtype, layout)
            check_shape(info.shape)
            # It is for each op to refuse a quantized operand, so that validate_op can be asked.
            if info.dtype != QASYMM8:
                check_type(info.dtype)
            name = _new_name("input", name, self._inputs)
            self._check_room()
        self._has_swapped_bytes |= is_swapped(dtype)
        self._inputs[name] = placeholder(info, len(self._inputs))
        return self._append(self._inputs[name])

    def constant(self, array: ArrayLike) -> Tensor:
        """Returns a `Tensor` that holds a copy of `array`."""
        with refusals_led_by("constant:"):
            self._check_room()
            value = Value(constant(copy_of(array)))
        self._has_swapped_bytes |= is_swapped(array)
        return self._append(value)

    def validate_op(self, op: object, *inputs: Any, **attributes: Any) -> Status:
        """Returns a `Status` that says whether `create_op` would accept the op.

        It records nothing, and an operand may be a `TensorInfo`.
        """
        try:
            applied = self._apply(op, inputs, attributes)
        except ValidationError as error:
            return Status(reason=str(error))
        return Status(applied.result.info)

    def create_op(self, op: object, *inputs: Any, **attributes: Any) -> Tensor:
        """Records `op(*inputs, **attributes)`, and returns its result as a `Tensor`.

        A refused op raises a ValidationError, and leaves the sketch as it was.
        """
        return self._record(op, inputs, attributes)

    def output(self, tensor: Tensor, name: str | None = None) -> None:
        """Makes `tensor` the workload's next result. Names default to "output0" and so on."""
        with refusals_led_by("output:"):
            if not isinstance(tensor, Tensor):
                raise ValidationError(
                    f"{brief(tensor)} is not a Tensor; pass one tensor a call, "
                    "and wrap an array in .constant(array)"
                )
            value = self._value_of(tensor)
            check_type(value.dtype)
            name = _new_name("output", name, self._outputs)
        if self._judge:
            self._judge.check_output(value)
        self._outputs[name] = value

    def compile(
        self,
        *,
        threads: int | None = None,
        fuse: bool = True,
        tune: bool = False,
        target: str | None = None,
        device: Any = None,
    ) -> Workload:
        """Returns the graph compiled, as a `Workload`. More ops can still be recorded.

        threads: how many to run on. The default is SKETCH_NUM_THREADS, or the CPUs available.
        fuse: False gives a kernel for each op.
        tune: True times each kernel's schedules and keeps the best.
        target: "avx512", "avx2", "neon", "generic" or "opencl". The default is this CPU's best.
        device: for "opencl", a PyOpenCL device or queue, or part of a device's name. The default
            is the first GPU, or else the first device.
        """
        with refusals_led_by("compile:"):
            options = read_options(threads, fuse, tune, target, device)
        return compiled(self, options)

    def __repr__(self) -> str:
        ops = sum(isinstance(step, Application) for step in self._steps)
        return (
            f"<WorkloadSketch: inputs {list(self._inputs)}, ops {ops}, "
            f"outputs {list(self._outputs)}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_sketch, (description_of(self),)

    def _graph(self) -> Graph:
        if not self._outputs:
            raise ValidationError("the sketch has no output; mark one with .output(tensor)")
        return self._recorded()

    def _as_body(self) -> Body:
        """Returns what it holds so far, for a loop in another sketch to repeat."""
        return Body(self._recorded(), description_of(self))

    def _recorded(self) -> Graph:
        for value in self._inputs.values():
            check_type(value.dtype)
        sides = self._inputs, self._outputs
        inputs, outputs = ({name: value.node for name, value in side.items()} for side in sides)
        return Graph(inputs, outputs, tuple(self._checks))

    def _record(self, op: object, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Tensor:
        applied = self._apply(op, inputs, attributes, recording=True)
        self._has_swapped_bytes |= _names_swapped_bytes(op, inputs, attributes)
        self._checks += applied.checks
        return self._append(applied)

    def _apply(
        self,
        op: object,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        recording: bool = False,
    ) -> Application:
        def value_of(operand: Recordable | TensorInfo) -> Value:
            if isinstance(operand, TensorInfo) and not recording:
                return placeholder(operand)
            return self._value_of(operand)

        self._check_room()
        applied = apply(
            as_op(op),
            inputs,
            attributes,
            value_of=value_of,
            serial=len(self._steps),
            label=self._label,
            line=self._line,
        )
        if applied.name == "view" and (
            self._has_swapped_bytes or _names_swapped_bytes(op, inputs, attributes)
        ):
            raise ValidationError(
                "view: tensors are in this machine's byte order, and an array or a type here is in "
                "the other; convert arrays first with a.astype(a.dtype.newbyteorder('=')), and "
                "join big-endian bytes with shifts, as in high.astype('uint16') << 8 | low"
            )
        if self._judge:
            self._judge.check_op(applied)
        return applied

    def _value_of(self, operand: Recordable | TensorInfo) -> Value:
        if not isinstance(operand, Tensor):
            raise ValidationError(
                f"{operand!r} describes a tensor but is none; make one with .input(shape, dtype)"
            )
        if operand._sketch is not self:
            raise ValidationError(
                f"{operand!r} belongs to another sketch, or to an earlier call of a jit function; "
                "make it an output there and an input here, or return it and pass it back in"
            )
        return operand._value

    def _check_room(self) -> None:
        if len(self._steps) >= MAX_STEPS:
            raise ValidationError(
                f"the sketch is at its limit of {MAX_STEPS} ops, inputs and constants; "
                "split the work between several sketches"
            )

    def _append(self, step: Application | Value) -> Tensor:
        self._steps.append(step)
        return Tensor(self, len(self._steps) - 1)


def is_supported_op(
    op: object, *infos: Any, profile: str | None = None, **attributes: Any
) -> Status:
    """Returns a `Status` that says whether the op is valid on operands with these `TensorInfo`s."""

    def value_of(operand: Recordable | TensorInfo) -> Value:
        return placeholder(operand) if isinstance(operand, TensorInfo) else operand._value

    try:
        profile = read_profile(profile)
        applied = apply(as_op(op), infos, attributes, value_of=value_of, serial=0)
        if profile:
            Judge(profile).check_op(applied)
    except ValidationError as error:
        return Status(reason=str(error))
    return Status(applied.result.info)


def compiled(sketch: WorkloadSketch, options: Mapping[str, Any], dynamic: bool = False) -> Workload:
    with no_fork:
        from sketch.targets import workload_of

    with refusals_led_by("compile:"):
        graph = sketch._graph()
    recipe = recipe_of(sketch, options)
    return workload_of(graph, sketch.inputs, sketch.outputs, recipe, dynamic=dynamic, **options)


def adopted(sketch: WorkloadSketch, constant: Value) -> Tensor:
    """Adds a constant of another sketch, without a copy."""
    sketch._check_room()
    return sketch._append(constant)


def graph_of(sketch: WorkloadSketch) -> Graph:
    """Its primitives, for a front door that rearranges them before it compiles."""
    return sketch._graph()


def description_of(sketch: WorkloadSketch) -> dict[str, Any]:
    return describe(sketch.profile, sketch._steps, sketch._inputs, sketch._outputs)


def recipe_of(sketch: WorkloadSketch, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """What its workload is pickled as."""
    return restore_workload, (description_of(sketch), storable(options))


def restore_sketch(description: Mapping[str, Any]) -> WorkloadSketch:
    sketch = WorkloadSketch()
    replay(description, sketch)
    # Its ops were judged when they were recorded, so the profile is set only afterwards.
    sketch._set_profile(description["profile"])
    return sketch


def restore_workload(description: Mapping[str, Any], options: Mapping[str, Any]) -> Workload:
    return restore_sketch(description).compile(**options)


# Where every release looks for them, so that an older one can say that it needs an upgrade.
restore_sketch.__module__ = restore_workload.__module__ = "sketch.pickling"


def _names_swapped_bytes(op: object, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> bool:
    return any(map(is_swapped, (getattr(op, "dtype", None), *inputs, *attributes.values())))


def placeholder(info: TensorInfo, index: int = -1) -> Value:
    return Value(Node(Input(index), (), info.shape, info.dtype), info.layout)


def _new_name(role: str, name: object, taken: Mapping[str, Value]) -> str:
    if name is None:
        number = len(taken)
        while f"{role}{number}" in taken:
            number += 1
        return f"{role}{number}"
    if not isinstance(name, str):
        raise read.refusal("name", name, "a string")
    if name in taken:
        raise ValidationError(f"another {role} is named {brief(name)}; choose a different name")
    return str.__str__(name)


def read_options(
    threads: object, fuse: object, tune: object, target: object, device: object = None
) -> dict[str, Any]:
    """There is a "device" only if one is given, so other pickles stay as they were."""
    threads, fuse, tune, target = read.plain((threads, fuse, tune, target))
    options = {
        "threads": None if threads is None else read.integer("threads", threads, 1, MAX_THREADS),
        "fuse": read.flag("fuse", fuse),
        "tune": read.flag("tune", tune),
        "target": None if target is None else read.choice("target", target, TARGET_NAMES),
    }
    if device is None:
        return options
    if options["target"] != "opencl":
        raise ValidationError(
            f'device={brief(device)} is for target="opencl"; pass that too, or leave device= out'
        )
    if not isinstance(device, str):
        kinds = [getattr(sys.modules.get("pyopencl"), x, ()) for x in ("Device", "CommandQueue")]
        if not isinstance(device, tuple(kinds)):
            raise read.refusal("device", device, "a PyOpenCL device or queue, or part of a name")
        from sketch.opencl.devices import claim

        # Its driver is running already, whether or not a call follows before a fork.
        claim()
    return options | {"device": device}


def storable(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """A PyOpenCL device or queue belongs to its process, and is stored as the device's name."""
    if isinstance(device := options.get("device", ""), str):
        return options
    return {**options, "device": getattr(device, "device", device).name.strip()}


def read_dynamic(dynamic: object) -> bool | None:
    return None if dynamic is None else read.flag("dynamic", read.plain(dynamic))
