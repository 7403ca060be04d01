"""RNN, GRU and LSTM, unrolled. One product takes all the inputs, and each step adds its state's."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from sketch import ops
from sketch.onnx.lowerings import quantized
from sketch.onnx.lowerings.checks import within
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.table import Context, Flag, lowers, require
from sketch.tensor import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
Names = tuple[str, ...]
Floats = tuple[float, ...]

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + ops.abs(x)), ()),
    "elu": (lambda x, alpha: ops.elu(x, alpha=alpha), (1.0,)),
    "leakyrelu": (lambda x, alpha: ops.leaky_relu(x, alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: ops.hardsigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (None, None)),
}


class _Cell(NamedTuple):
    """What the steps of one direction share. `weights` and `bias` are those of the state."""

    side: int
    weights: Tensor
    bias: Tensor | None
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, index: int, x: Tensor) -> Tensor:
        bound = self.clip
        return self.activations[index](x if bound is None else ops.clip(x, -bound, bound))


class _Layer(NamedTuple):
    """What the three ops have in common."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    initial: Sequence[Tensor | None]
    direction: Direction
    layout: int
    hidden_size: int | None
    clip: float | None

    @property
    def sides(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def unrolled(
        self,
        gates: int,
        activations: Sequence[Activation],
        step: Callable[[_Cell, Tensor, State], State],
        node: Context,
        bias_apart: bool = False,
    ) -> State:
        """Unless `bias_apart`, the state's bias is added to the inputs' product with theirs."""
        require(self.x.ndim == self.r.ndim == 3, "X and R must each have three axes")
        x, initial = self._by_time(self.x), [*map(self._by_time, self.initial)]
        assert x is not None
        size = self._checked_size(x, initial, gates)
        lengths = self.lengths
        if lengths is not None:
            lengths = within("sequence_lens", lengths, 0, len(x), node)[:, None]
        each, results = len(activations) // self.sides, []
        for side in range(self.sides):
            inputs, bias = ops.matmul(x, widen(self.w[side]).T), None
            if self.b is not None:
                own, bias = widen(self.b[side, : gates * size]), widen(self.b[side, gates * size :])
                inputs, bias = (inputs + own, bias) if bias_apart else (inputs + (own + bias), None)
            functions = activations[side * each : (side + 1) * each]
            cell = _Cell(side, widen(self.r[side]).T, bias, functions, self.clip)
            zeros = node.filled((1, 1, x.shape[1], size), np.zeros((), x.dtype))
            start = tuple(zeros if given is None else given[None, side, None] for given in initial)
            results.append(self._run(cell, inputs, lengths, start, step))
        y, *last = (ops.concatenate(parts, axis=-3) for parts in zip(*results, strict=True))
        if self.layout:
            y, last = ops.transpose(y, (2, 0, 1, 3)), [ops.transpose(s, (1, 0, 2)) for s in last]
        return tuple(cast(result, self.x.dtype) for result in (y, *last))

    def _by_time(self, x: Tensor | None) -> Tensor | None:
        return x if x is None else widen(ops.transpose(x, (1, 0, 2)) if self.layout else x)

    def _checked_size(self, x: Tensor, initial: Sequence[Tensor | None], gates: int) -> int:
        (steps, batch, channels), size, sides = x.shape, self.r.shape[2], self.sides
        require(steps and size, f"X has shape {self.x.shape} and R {self.r.shape}, which are empty")
        require(self.hidden_size in (None, size), f"hidden_size must be R's {size}")
        require(self.clip is None or self.clip > 0, f"clip={self.clip} must be positive")
        for name, given, shape in (
            ("W", self.w, (sides, gates * size, channels)),
            ("R", self.r, (sides, gates * size, size)),
            ("B", self.b, (sides, 2 * gates * size)),
            ("sequence_lens", self.lengths, (batch,)),
            *(("an initial state", each, (sides, batch, size)) for each in initial),
        ):
            _require_shape(name, given, shape)
        return size

    def _run(
        self,
        cell: _Cell,
        inputs: Tensor,
        lengths: Tensor | None,
        state: State,
        step: Callable[[_Cell, Tensor, State], State],
    ) -> State:
        """All its outputs and its last state. From step to step, a state has the axes of Y."""
        times = range(inputs.shape[0])
        outputs = {}
        for time in reversed(times) if cell.side or self.direction == "reverse" else times:
            new = step(cell, inputs[time, None, None], state)
            if lengths is not None:
                # Past its end, a sequence keeps its state and gives zeros.
                goes_on = lengths > time
                new = tuple(ops.where(goes_on, *pair) for pair in zip(new, state, strict=True))
            # Or else each step would work out the state again from the first.
            state = tuple(map(ops.stored, new))
            outputs[time] = state[0] if lengths is None else ops.where(goes_on, state[0], 0)
        if lengths is not None:
            state = tuple(ops.where(lengths > 0, each, 0) for each in state)
        y = ops.concatenate([outputs[time] for time in times])
        return y, *(each[0] for each in state)


def _require_shape(name: str, given: Tensor | None, shape: tuple[int, ...]) -> None:
    if given is not None:
        require(given.shape == shape, f"{name} has shape {given.shape}, but must have {shape}")


def _activations(names: Names, count: int, alphas: Floats, betas: Floats) -> list[Activation]:
    """Each function takes the next of the alphas and of the betas, if it has a use for one."""
    require(len(names) == count, f"it needs {count} activations, and has {list(names)}")
    given, functions = (iter(alphas), iter(betas)), []
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"activation {name!r} is not one of ONNX's")
        function, defaults = _ACTIVATIONS[name.lower()]
        numbers = [next(values, default) for values, default in zip(given, defaults, strict=False)]
        require(None not in numbers, f"activation {name} needs an alpha and a beta")
        functions.append(_with_numbers(function, numbers))
    return functions


def _with_numbers(function: Callable[..., Tensor], numbers: Sequence[float | None]) -> Activation:
    return lambda x: function(x, *numbers)


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x[..., index * size : (index + 1) * size] for index in range(count)]


@lowers("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    direction: Direction,
    activations: Names,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Flag = 0,
    node: Context,
) -> State:
    def step(cell: _Cell, inputs: Tensor, state: State) -> State:
        return (cell.gate(0, inputs + state[0] @ cell.weights),)

    layer = _Layer(x, w, r, b, lengths, [h], direction, layout, hidden_size, clip)
    # The op's default names two, whatever the direction.
    names = activations[: layer.sides] if len(activations) == 2 else activations
    functions = _activations(names, layer.sides, activation_alpha, activation_beta)
    return layer.unrolled(1, functions, step, node)


@lowers("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    direction: Direction,
    linear_before_reset: int,
    activations: Names = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Flag = 0,
    node: Context,
) -> State:
    def step(cell: _Cell, inputs: Tensor, state: State) -> State:
        (h,), size = state, state[0].shape[-1]
        own = h @ (cell.weights if linear_before_reset else cell.weights[:, : 2 * size])
        own = own if cell.bias is None else own + cell.bias
        update, reset = (
            cell.gate(0, x) for x in _parts((inputs[..., : 2 * size] + own[..., : 2 * size]), 2)
        )
        if linear_before_reset:
            kept = reset * own[..., 2 * size :]
        else:
            kept = (reset * h) @ cell.weights[:, 2 * size :]
        return ((1 - update) * cell.gate(1, inputs[..., 2 * size :] + kept) + update * h,)

    layer = _Layer(x, w, r, b, lengths, [h], direction, layout, hidden_size, clip)
    names = activations or ("Sigmoid", "Tanh") * layer.sides
    functions = _activations(names, 2 * layer.sides, activation_alpha, activation_beta)
    return layer.unrolled(3, functions, step, node, bias_apart=bool(linear_before_reset))


@lowers("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: Direction,
    input_forget: Flag,
    activations: Names = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Flag = 0,
    as_operand: Activation = lambda h: h,
    node: Context,
) -> State:
    """`as_operand` is no attribute: it is how the quantized op rounds the state for its product."""

    def step(cell: _Cell, inputs: Tensor, state: State) -> State:
        h, c = state
        sums = _parts(inputs + as_operand(h) @ cell.weights, 4)

        def gate(index: int, c: Tensor) -> Tensor:
            if peepholes is None:
                return cell.gate(0, sums[index])
            return cell.gate(0, sums[index] + _parts(widen(peepholes[cell.side]), 3)[index] * c)

        admitted = gate(0, c)
        c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * cell.gate(1, sums[3])
        return gate(1, c) * cell.activations[2](c), c

    layer = _Layer(x, w, r, b, lengths, [h, c], direction, layout, hidden_size, clip)
    _require_shape("P", peepholes, (layer.sides, *(3 * size for size in r.shape[2:])))
    names = activations or ("Sigmoid", "Tanh", "Tanh") * layer.sides
    functions = _activations(names, 3 * layer.sides, activation_alpha, activation_beta)
    return layer.unrolled(4, functions, step, node)


@lowers("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    direction: Direction,
    input_forget: Flag,
    activations: Names = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    node: Context,
) -> State:
    """The input is quantized once, and the state at each step, as DynamicQuantizeLinear does it."""

    def in_8_bits(real: Tensor) -> Tensor:
        if not real.size:
            return real
        return quantized.dequantize(*quantized.dynamic_quantize(real), node=node)

    w, r = _dequantized("W", w, w_scale, w_zero), _dequantized("R", r, r_scale, r_zero)
    options: dict[str, Any] = {"direction": direction, "input_forget": input_forget, "clip": clip}
    options |= {"activations": activations, "hidden_size": hidden_size}
    options |= {"activation_alpha": activation_alpha, "activation_beta": activation_beta}
    operands = in_8_bits(x), w, r, b, lengths, h, c, peepholes
    return lstm(*operands, **options, as_operand=in_8_bits, node=node)


def _dequantized(name: str, levels: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """They are stored transposed, with a scale for each direction or each of its outputs."""
    require(levels.ndim == 3, f"{name} has shape {levels.shape}, but must have three axes")
    shapes = levels.shape[:1], levels.shape[::2]
    require(
        scale.shape in shapes and zero.shape in shapes,
        f"the scale and the zero point of {name} have shapes {scale.shape} and {zero.shape}, but "
        f"must have {shapes[0]} or {shapes[1]}",
    )
    scale, zero = (x[:, None, None] if x.ndim == 1 else x[..., None] for x in (scale, zero))
    steps = cast(ops.transpose(levels, (0, 2, 1)), np.int32) - cast(zero, np.int32)
    return cast(steps, np.float32) * scale
