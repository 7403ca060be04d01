"""One callable for every shape of a model. With a warm cache, it parses and plans nothing."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sketch.errors import SketchError, ValidationError, refusals_led_by
from sketch.ir.graph import Array, Graph, Shape
from sketch.locks import ForkSafeLock
from sketch.mapped import digest_of
from sketch.native import programs
from sketch.native.arguments import as_array, is_on_device
from sketch.native.executable import BoundProgram
from sketch.onnx.sources import FileSpan, ModelFiles
from sketch.ops import attributes
from sketch.recording import (
    WorkloadSketch,
    compiled,
    graph_of,
    read_dynamic,
    read_options,
    storable,
)
from sketch.resources import content_key
from sketch.targets import plans
from sketch.targets.budget import WorkloadCache, footprint_of_program
from sketch.targets.options import Infos, PlanOptions, options_if_cached
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from sketch.onnx.importer import Importer
    from sketch.onnx.inputs import Shapes
    from sketch.onnx.outline import ModelOutline
    from sketch.workload import Workload

PICKLE_FORMAT = 1


class _Interface(NamedTuple):
    """What a call needs to know of a model. It is kept in the cache as JSON."""

    # Each input's type, or None for one that is ignored.
    types: dict[str, str | None]
    needed: list[str]
    outputs: list[str]
    has_external_weights: bool
    # The inputs whose values have been seen to decide a shape.
    deciding: list[str]
    # Whether some process has called it at several shapes.
    has_varied: bool = False


class _NewDecidingInputError(Exception):
    """An import has shown that some input's values belong in the key of its plan."""


class _KeptModel(NamedTuple):
    run: BoundProgram | Workload
    is_dynamic: bool


class LoadedModel:
    """Runs an ONNX model at any shape that it allows. `sketch.onnx.load` returns one.

    input_types: the NumPy type of each input, by name.
    """

    def __init__(
        self,
        files: ModelFiles,
        *,
        dynamic: bool | None = None,
        cache_size: int = 64,
        threads: int | None = None,
        fuse: bool = True,
        tune: bool = False,
        target: str | None = None,
        device: Any = None,
    ) -> None:
        with refusals_led_by("load:"):
            self._dynamic = read_dynamic(dynamic)
            self._cache_size = attributes.integer("cache_size", attributes.plain(cache_size), 1)
            self._options = read_options(threads, fuse, tune, target, device)
        self._files = files
        self._entries = WorkloadCache[_KeptModel](self._cache_size)
        self._shown: tuple[Hashable, Workload] | None = None
        # The entry of the last call, with its arrays' shapes and types, and the deciding bytes.
        self._latest: tuple[_KeptModel | None, list[Any], list[tuple[int, bytes]]] = None, [], []
        self._lock = ForkSafeLock()
        # A model that cannot be cached on disk has no key, and goes by its token.
        self._key, self._token = _key_of(files), object()
        stored = self._stored_interface() if self._key else None
        self._is_checked = bool(stored)
        self._interface = stored or _interface_of(self.outline)
        self.input_types = {
            k: np.dtype(x) for k, x in self._interface.types.items() if x is not None
        }

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs, in the order of a call's arguments."""
        return list(self.input_types)

    @property
    def needed_names(self) -> list[str]:
        """The names of the inputs that some output depends on. A dict may leave out the rest."""
        return list(self._interface.needed)

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, in the order of a call's results."""
        return list(self._interface.outputs)

    def __call__(self, /, *arrays: Any, out: Any = None, **unknown: Any) -> Any:
        """Runs on arrays in the order of `input_names`, or on one dict of them by name.

        One output comes back as an array and several as a tuple; a dict gives a dict.
        `out` has the form of the result, and is where the result is written.
        """
        # A stream calls a small model again and again, and this way takes a microsecond.
        entry, forms, deciding = self._latest
        plain = arrays
        if len(arrays) == 1 and type(arrays[0]) is dict and len(arrays[0]) == len(forms):
            plain = tuple(map(arrays[0].get, self.input_types))
        if entry and forms == [type(x) is np.ndarray and (x.shape, x.dtype) for x in plain]:
            for at, value in deciding:
                if plain[at].tobytes() != value:
                    break
            else:
                return entry.run(*arrays, out=out, **unknown)
        feeds = self._feeds(self.by_name(arrays))
        shapes = {name: array.shape for name, array in feeds.items()}
        entry = self._entries.find(self._signature(shapes, feeds)) or self._prepared(shapes, feeds)
        inputs = entry.run.inputs
        if len(inputs) != len(feeds):
            # Those that are unused need not be given.
            feeds = {
                k: feeds[k] if k in feeds else np.zeros(x.shape, x.dtype) for k, x in inputs.items()
            }
        elif not any(map(is_on_device, feeds.values())):
            forms = [(x.shape, x.dtype) for x in feeds.values()]
            places = [at for at, name in enumerate(feeds) if name in self._interface.deciding]
            values = list(feeds.values())
            self._latest = entry, forms, [(at, values[at].tobytes()) for at in places]
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            return entry.run(feeds, out=out, **unknown)
        return entry.run(*feeds.values(), out=out, **unknown)

    def workload(self, /, *arrays: Any) -> Workload:
        """Returns the `Workload` that a call with these arrays runs, to inspect or export.

        A TensorInfo can stand for an array whose values decide no shape.
        """
        given = self.by_name(arrays)
        feeds = self._feeds({k: x for k, x in given.items() if not isinstance(x, TensorInfo)})
        shapes = {k: feeds.get(k, given[k]).shape for k in self.input_types if k in given}
        return self.workload_at(shapes, feeds)

    def explain(self, /, *arrays: Any, detail: bool = False) -> str:
        """Returns, as text, the kernels that a call with these arrays runs."""
        return self.workload(*arrays).explain(detail=detail)

    def workload_at(self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array]) -> Workload:
        """`shapes` may leave out what `from_onnx` lets it, and `feeds` what decides no shape."""
        with self._lock:
            signature = self._signature(shapes, feeds)
            if self._shown is None or self._shown[0] != signature:
                entry = self._entries.find(signature)
                is_dynamic = entry.is_dynamic if entry else self._is_next_dynamic()
                workload = compiled(
                    self._sketch(shapes, feeds, is_dynamic), self._options, is_dynamic
                )
                self._files.release()
                self._shown = self._signature(shapes, feeds), workload
            return self._shown[1]

    def check(self, shapes: Shapes | None = None) -> None:
        """Raises the refusals that no call could settle."""
        if shapes is not None or not self._is_checked:
            self.imported(shapes).raise_refusals(leaving_to_calls=True)
            self._save_interface()

    def weight_files(self) -> list[Path]:
        """Those beside the model's own."""
        return self.outline.model.weight_files() if self._interface.has_external_weights else []

    @cached_property
    def outline(self) -> ModelOutline:
        from sketch.onnx.files import parse
        from sketch.onnx.outline import ModelOutline

        return ModelOutline(parse(self._files))

    def imported(
        self,
        shapes: Shapes | None,
        feeds: Mapping[str, Array] | None = None,
        evaluates: bool = False,
    ) -> Importer:
        from sketch.onnx.importing import import_model

        return import_model(self.outline, shapes, feeds, evaluates)

    def by_name(self, arrays: Sequence[Any]) -> Mapping[str, Any]:
        """An input that is ignored may be given or not, and so by name may one that is unused."""
        names = self._interface.types
        if len(arrays) == 1 and isinstance(given := arrays[0], Mapping):
            if not {*self._interface.needed} <= given.keys() <= names.keys():
                raise ValidationError(
                    f"run: the model's inputs are {self.input_names}, but got {list(given)}"
                )
            return given
        if len(arrays) not in (len(names), len(self.input_types)):
            raise ValidationError(
                f"run: the model's inputs are {self.input_names}, but got {len(arrays)}; "
                "pass them in that order, or as one dict by name"
            )
        return dict(
            zip(names if len(arrays) == len(names) else self.input_types, arrays, strict=True)
        )

    def _feeds(self, given: Mapping[str, Any]) -> dict[str, Array]:
        feeds = {}
        for name, dtype in self.input_types.items():
            if name in given:
                array = given[name]
                if type(array) is not np.ndarray and not is_on_device(array):
                    array = as_array(array, f"input {name!r}", dtype, f"an array of {dtype}")
                if array.dtype != dtype and array.dtype != dtype.newbyteorder():
                    raise ValidationError(
                        f"run: input {name!r} is {dtype}, but got {array.dtype}; "
                        f"convert it with .astype('{dtype}')"
                    )
                feeds[name] = array
        return feeds

    def _signature(
        self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array]
    ) -> tuple[Any, Any]:
        deciding = (name for name in self._interface.deciding if name in feeds)
        values = ((k, _on_host(feeds[k]).astype(self.input_types[k]).tobytes()) for k in deciding)
        return tuple(shapes.items()), tuple(values)

    def _is_next_dynamic(self) -> bool:
        """Whether the kernels of a new shape take their lengths at run time."""
        if self._dynamic is not None:
            return self._dynamic
        return bool(self._entries) or self._interface.has_varied

    def _prepared(self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array]) -> _KeptModel:
        with self._lock:
            entry = self._entries.find(self._signature(shapes, feeds))
            while entry is None:
                with suppress(_NewDecidingInputError):
                    entry = self._new_entry(shapes, feeds, self._is_next_dynamic())
                    self._files.release()
            self._entries.keep(
                self._signature(shapes, feeds), entry, footprint_of_program(entry.run)
            )
            return entry

    def _new_entry(
        self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array], dynamic: bool
    ) -> _KeptModel:
        options, deciding = (
            options_if_cached(self._options, dynamic),
            self._interface.deciding,
        )
        if options is None:
            sketch = self._sketch(shapes, feeds, dynamic)
            return _KeptModel(compiled(sketch, self._options, dynamic), dynamic)

        def request(dynamic: bool) -> tuple[Hashable, list[int], PlanOptions]:
            """Returns the key, the lengths and the options by which the cache knows this call."""
            ranks = [(name, len(shape) if dynamic else shape) for name, shape in shapes.items()]
            parts = self._key, ranks, self._signature(shapes, feeds)[1]
            key = (
                content_key(parts, self._weights_digest)
                if self._key
                else (self._token, repr(parts))
            )
            lengths = [length for shape in shapes.values() for length in shape] if dynamic else []
            return key, lengths, options._replace(dynamic=dynamic)

        def record(lengths: Sequence[int]) -> tuple[Graph, Infos, Infos]:
            given = iter(lengths)
            own = {k: tuple(itertools.islice(given, len(shape))) for k, shape in shapes.items()}
            sketch = self._sketch(own if dynamic else shapes, feeds, dynamic)
            if self._interface.deciding != deciding:
                raise _NewDecidingInputError
            with refusals_led_by("compile:"):
                return graph_of(sketch), sketch.inputs, sketch.outputs

        # An earlier process may have compiled this shape in the other way.
        if self._dynamic is None and not self._entries:
            for mode in (False, True):
                if binding := plans.found(*request(mode)):
                    return _KeptModel(BoundProgram(binding), mode)
        binding = plans.bound(*request(dynamic), record, stores_weights=True)
        return _KeptModel(BoundProgram(binding), dynamic)

    def _sketch(
        self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array], dynamic: bool
    ) -> WorkloadSketch:
        """Imports the model, and notes what that shows of its interface."""
        feeds = {name: _on_host(array) for name, array in feeds.items()}
        importer = self.imported(shapes, feeds, evaluates=True)
        sketch = importer.finished_sketch()
        deciding = sorted({*self._interface.deciding, *importer.known.used_feeds})
        has_varied = self._interface.has_varied or (dynamic and self._dynamic is None)
        learnt = self._interface._replace(deciding=deciding, has_varied=has_varied)
        if learnt != self._interface or not self._is_checked:
            self._interface = learnt
            self._save_interface()
        return sketch

    @cached_property
    def _weights_digest(self) -> object:
        """All external weights are read along with the interface."""
        return self._files.weights_digest()

    def _stored_interface(self) -> _Interface | None:
        try:
            pieces, fields = programs.read_entry(self._key)
            self._files.read_pieces(FileSpan(*piece) for piece in pieces)
            # If external weights cannot be read, the importer says which.
            return None if self._files.faults else _Interface(*fields)
        except (TypeError, ValueError):
            return None

    def _save_interface(self) -> None:
        self._is_checked = True
        if self._key:
            programs.write_entry(
                self._key, [[*self._files.pieces, *self._files.faults], self._interface]
            )

    def __repr__(self) -> str:
        return (
            f"<LoadedModel: inputs {self.input_names}, outputs {self.output_names}, "
            f"{len(self._entries)} shape(s)>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A dict of built-in types, with all the weights: it needs no file."""
        files = self._files
        if not isinstance(files.contents, memoryview):
            raise SketchError(
                "pickle: protobuf cannot write a model of over 2 GB; save it with "
                "save_as_external_data=True, and load it from its path"
            )
        stored = {
            "format": PICKLE_FORMAT,
            "model": bytes(files.contents),
            "suffix": files.suffix,
            "pieces": [(*piece, bytes(data)) for piece, data in files.pieces.items()],
            "options": storable(
                {"dynamic": self._dynamic, "cache_size": self._cache_size, **self._options}
            ),
        }
        files.release()
        return restore_model, (stored,)


def restore_model(stored: Mapping[str, Any]) -> LoadedModel:
    if stored["format"] > PICKLE_FORMAT:
        raise SketchError(
            f"this pickled model has format {stored['format']}, and this release reads up to "
            f"{PICKLE_FORMAT}; upgrade workload-sketch"
        )
    files = ModelFiles(stored["model"])
    files.suffix = stored["suffix"]
    files.pieces = {FileSpan(*piece): memoryview(data) for *piece, data in stored["pieces"]}
    return LoadedModel(files, **stored["options"])


def _on_host(array: Any) -> Any:
    return array.get() if is_on_device(array) else array


def _key_of(files: ModelFiles) -> object:
    """The model, and the onnx package whose schemas it is read by."""
    if (contents := files.freeze()) is None:
        return None
    package = find_spec("onnx")
    status = package and package.origin and os.stat(package.origin)
    release = status and (status.st_ino, status.st_size, status.st_mtime_ns)
    return digest_of([contents]), files.suffix, release


def _interface_of(outline: ModelOutline) -> _Interface:
    types = {name: outline.input_type(name) for name in outline.inputs}
    names = {name: None if dtype is None else dtype.name for name, dtype in types.items()}
    needed = [name for name in outline.inputs if name in outline.used]
    return _Interface(
        names, needed, list(outline.outputs), outline.model.has_external_weights(), []
    )
