"""Breaks: what happens when Python, NumPy or other code needs a tensor's elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from sketch.errors import ValidationError
from sketch.native.arguments import is_on_device
from sketch.tracing.tape import strictness
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.effects import Effects
from sketch.tracing.tape.elements import Elements
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import Lazy
from sketch.tracing.tape.loans import Loans
from sketch.tracing.tape.steps import Refusal
from sketch.tracing.tape.stream import Stream
from sketch.tracing.tape.stretches import StretchCompiler

Keywords = Mapping[str, Any] | None


class Breaks(Stream):
    def __init__(
        self,
        compiler: StretchCompiler,
        is_strict: bool,
        is_one_graph: bool,
        journal: Journal | None,
    ) -> None:
        super().__init__(compiler, is_strict or is_one_graph, journal)
        self.is_one_graph, self.is_open = is_one_graph, True
        # Set by the first break. From then on, small steps are not worth recording.
        self.is_loose = False
        self.effects, self.loans = Effects(), Loans()
        # The last error of NumPy's for a call that was refused too, by its id, and that refusal.
        self.refused: tuple[int, Refusal] | None = None

    def flush(self, reason: str, is_final: bool = False) -> None:
        """Runs the steps that wait."""
        if self.is_one_graph:
            self.refuse(strictness.refusal_for(reason), reason)
        if self.loans.has_device_arrays:
            self.loans.copy_to_host(self.inputs)
        if self.effects.has_places:
            self.effects.prune()
        self.is_loose = not self.is_strict
        self.run(reason, is_final)

    def refuse(self, error: Exception, reason: str) -> NoReturn:
        """Fails a strict tape where it would break. A journal gets the steps up to here."""
        if self.journal and self.is_one_graph and self.failure is None:
            self.describe(reason)
            with self.journal.piece("NumPy", f"{reason}; to go further, pass arrays"):
                self.journal.has_stopped = True
        if not self.is_one_graph:
            error.add_note("Without strict=True, NumPy would take this step.")
        self.fail(error)

    @contextmanager
    def strict_if(self, is_strict: bool) -> Iterator[None]:
        """Refuses breaks for a while, for a strict function that another one calls."""
        if not is_strict or self.is_strict:
            yield
            return
        self.is_strict, self.is_loose = True, False
        try:
            yield
        finally:
            self.is_strict, self.is_loose = False, self.has_run

    def is_at_hand(self, elements: Elements) -> bool:
        """Whether its elements can be had with no break."""
        root = elements.base or elements
        if root.stretch.is_open:
            return self.has_scalar(elements)
        return self.is_loose or root.is_constant

    def has_scalar(self, elements: Elements) -> bool:
        """Whether it is a scalar with a value. No step can change that, though one may read it."""
        return self.is_loose and elements.form.is_scalar and elements.array is not None

    def has_varying(self, tensor: Lazy) -> bool:
        """Whether it is one of this tape's tensors, other than a constant."""
        elements = tensor._elements
        return elements.tape is self and (self.is_loose or not elements.root.is_constant)

    def need(self, tensors: Iterable[Lazy], reason: str, refusal: Callable[[], Exception]) -> None:
        """Sees to it that the tensors have their elements. A strict tape fails with `refusal()`."""
        for tensor in tensors:
            elements = tensor._elements
            if not self.is_at_hand(elements):
                if self.is_strict:
                    self.refuse(refusal(), reason)
                if not self.is_one_graph:
                    self.flush(reason)
            if (elements.base or elements).array is None or not self.is_at_hand(elements):
                if self.is_open and self.failure is not None:
                    self.fail(self.failure)
                raise ValidationError(
                    "jit: this Tensor was left behind by a call that failed or was only traced, so "
                    "it has no elements; compute it again"
                )

    def expose(self, tensor: Lazy, user: str) -> Any:
        """Returns a tensor's array for other code, which may keep it and write to it."""
        reason = f"{user} needs a real array"
        self.changes += 1
        with self.lock:
            self.need([tensor], reason, lambda: strictness.refusal_to_expose(tensor, user))
            tensor._elements.own()
            return tensor._elements.real()

    def array_if_known(self, tensor: Lazy) -> Any:
        """Returns the tensor's array if it has one by now, and otherwise the tensor."""
        root = tensor._elements.root
        is_real = isinstance(root.array, ndarray | np.generic) or is_on_device(root.array)
        is_known = is_real and not root.stretch.is_open
        return self.expose(tensor, "a stored tensor") if is_known else tensor

    def ask(self, function: Any, tensor: Lazy, *others: Any) -> Any:
        """Returns a value of Python's own, such as `float` or `bool` gives for the tensor."""
        with self.lock:
            elements = tensor._elements
            if not self.is_at_hand(elements) or (elements.base or elements).array is None:
                reason = f"{name_of(function)} needs a value"
                self.need([tensor], reason, lambda: self.refusal(function, (tensor, *others), None))
            value = elements.real()
        return function(value, *others)

    def text_of(self, function: Callable[[Any], str], tensor: Lazy) -> Any:
        """A debugger or a log may show a tensor that can have no elements, which must not raise."""
        elements = tensor._elements
        is_lost = self.failure is not None and elements.root.array is None
        if is_lost or (self.is_one_graph and not self.is_at_hand(elements)):
            return f"<Tensor {elements.form.shape} {elements.form.dtype}>"
        return self.ask(function, tensor)

    def refusal(
        self,
        function: Any,
        arguments: Sequence[Any],
        keywords: Keywords,
        known: Refusal | None = None,
    ) -> Exception:
        """Returns what a strict tape fails with. An error that NumPy has too is raised instead."""
        ours = known.kind(known.message) if known else None
        ours = ours or strictness.refusal_of(function, arguments, keywords)
        errors = strictness.numpys_errors(function, arguments, keywords)
        if errors:
            self.refused = id(errors[0]), Refusal(type(ours), str(ours))
            # Taken out of the list, since its traceback leads back to this frame.
            raise errors.pop()
        return ours

    def before_effect(self) -> None:
        """Runs the steps that may raise, since in plain Python the effect would not follow them."""
        self.changes += 1
        if self.failure is not None and not self.is_strict and self.is_open:
            self.fail(self.failure)
        if self.has_checks and not self.is_one_graph:
            with self.lock:
                self.flush("a step may raise, and an effect follows")
        elif self.has_long_loop and not self.is_strict:
            with self.lock:
                self.flush("an effect follows a long loop")

    def before_write(self, place: Any) -> None:
        """Prepares for a write to an array, or through any other object, that is no tensor."""
        self.before_effect()
        if self.loans.arrays:
            self.copy_arguments(place if type(place) is ndarray else None)

    def copy_arguments(self, overlapping: Any = None) -> None:
        """Copies the caller's arrays, unless none shares memory with the `overlapping` one."""
        if overlapping is None or any(
            np.may_share_memory(x, overlapping) for x in self.loans.arrays
        ):
            with self.lock:
                self.loans.copy(self.inputs)

    def close(self, has_returned: bool) -> None:
        """Ends the call. A tensor that outlives it is replaced by its array, or acts as that."""
        self.close_turns()
        self.is_open, self.is_strict, self.is_loose = False, False, True
        is_real = not self.is_one_graph or all(isinstance(x, ndarray) for x in self.inputs)
        if is_real and not self.wanted():
            self.draft.close()
        self.effects.replace_tensors(lambda tensor: tensor._elements.tape.array_if_known(tensor))
        for root in self.loans.roots() if has_returned else ():
            if isinstance(root.array, ndarray) or is_on_device(root.array):
                root.own()
        self.effects, self.loans, self.journal = Effects(), Loans(), None
        self.draft.lowering = None
