"""Statements that share memory with plain arrays, or hand an array to code that has no kernel."""

from tests.jit.programs.arrays import TYPES
from tests.jit.programs.pieces import Pieces, block, lines


class MemoryStatements(Pieces):
    def conversion(self):
        name, new = self.array(), self.new_name()
        source = self.pick(name, name, f"{name}.T", f"{name}[::-1]", f"{name}[..., :1]")
        pair = f"[{name}, {self.pick(self.twin(name), self.computed(name))}]"
        converted = self.pick(
            f"np.asarray({source})",
            f"np.asarray({source}, '{self.pick(*TYPES)}')",
            f"np.array({source}{self.pick('', ', copy=None', ', ndmin=3')})",
            f"np.{self.pick('ascontiguousarray', 'asfortranarray', 'asanyarray')}({source})",
            f"np.{self.pick('array', 'asarray')}({pair})",
            f"np.{self.pick('max', 'min', 'sum')}({pair}, 0)",
            lambda: f"np.array([{self.scalar()}, {self.number()}, {self.scalar()}])",
        )
        return lines(f"{new} = {converted}", self.tangle(name, new))

    def opaque_alias(self):
        name, new = self.array(), self.new_name()
        alias = self.pick(
            f"foreign.as_array({name})",
            f"foreign.tail({name})",
            f"next(map(np.asarray, [{name}]))",
            f"operator.methodcaller('__array__')({name})",
            f"np.asarray(memoryview({name}))",
        )
        return lines(f"{new} = {alias}", self.tangle(name, new))

    def scratch(self):
        name, new = self.array(), self.new_name()
        shape = self.pick(f"{name}.shape", str(self.values[name].shape))
        dtype = self.pick("float", f"{name}.dtype", repr(self.pick(*TYPES)))
        made = self.pick(
            f"np.{self.pick('zeros', 'ones')}({shape}, {dtype})",
            lambda: f"np.full({shape}, {self.pick(self.number, self.scalar)}, {dtype})",
            f"np.arange({name}.size, dtype={dtype}).reshape({shape})",
        )
        part = self.pick("[1:]", "[::-1]", "[..., ::2]", ".T")
        view = self.new_name()
        return self.pick(
            lambda: lines(f"{new} = {made}", self.store(new, name), self.tangle(new)),
            lambda: lines(
                f"{new} = {made}",
                f"{view} = {new}{part}",
                self.use(new),
                self.pick(self.store(view, name + part), self.store(new, name)),
                self.tangle(new, view),
            ),
            # An empty array gets a variable's name only when it is full.
            lambda: lines(
                f"taps = np.empty((3, *{shape}), {dtype})",
                block("for tap in range(3):", f"taps[tap] = {self.pick(name, '1')} * tap"),
                f"{new} = taps{self.pick('', '.sum(0)', '[1]')}",
            ),
            lambda: lines(
                f"spare, products = np.empty({shape}, {dtype}), []",
                block(
                    "for tap in range(3):",
                    self.pick("spare[...] = tap", f"np.add({name}, tap, out=spare)"),
                    f"products.append({name} * spare)",
                ),
                f"{new} = {self.pick('sum', 'np.stack')}(products)",
            ),
        )

    def store(self, target, source):
        """Returns a statement that puts values computed from `source` into `target`."""
        return self.pick(
            f"{target}[...] = {source} * 2",
            f"{target}[1:] = {source}[1:] - {source}[:-1]",
            f"{target}[0] += {source}[-1]",
            f"{target}[{source} > 0] = 3",
            f"np.add({source}, {target}, out={target})",
            f"np.cumsum({source}, 0, out={target})",
            f"np.copyto({target}, {source}, where={source} < 1)",
        )

    def global_array(self):
        new, name = self.new_name(), self.pick("v0", "v1", self.array)
        return self.pick(
            lambda: lines(f"{new} = {name} * buffer", self.write("buffer"), self.use("buffer")),
            lambda: lines(self.store("buffer", name), self.tangle("buffer")),
            lambda: lines(
                self.store("buffer", name), self.use("buffer"), f"buffer[...] = {self.number()}"
            ),
            lambda: lines(
                f"{new} = buffer{self.pick('', '[::-1]', '.T')}", self.tangle(new, "buffer")
            ),
        )

    def argument_as_global(self):
        """The global `given` is the caller's array, and `v0` is a copy of it."""
        return None if self.inplace else self.tangle("given", "v0")

    def unknown_function(self):
        name, new = self.array(), self.new_name()
        length = len(self.values[name])
        return self.pick(
            f"{new} = np.unique({name})",
            f"{new} = np.unique({name}, return_counts=True)[1]",
            f"{new} = np.nonzero({name})[{self.pick(0, -1)}]",
            f"{new} = np.argwhere({name} > 0)",
            f"{new} = np.partition({name}, {length // 2}, 0)",
            f"{new} = np.argsort({name}, kind='stable')",
            f"{new} = np.searchsorted(np.sort({name}, None), {self.name()})",
            f"{new} = np.bincount(abs({name}).astype(int).ravel())",
            f"{new} = np.{self.pick('setdiff1d', 'intersect1d', 'isin')}({name}, {self.name()})",
            f"{new} = np.trim_zeros({name}.ravel())",
            f"{new} = {name}.flat[{self.pick('::2', '-1')}]",
            f"{new} = np.frombuffer({name}.tobytes(), {name}.dtype)",
            f"log.append(({name} + 0.0).tobytes())",
        )

    def unknown_write(self):
        name = self.array()
        size, length = self.values[name].size, len(self.values[name])
        writing = self.pick(
            f"np.put({name}, {self.indices(size)}, {self.number()})",
            f"{name}.put([0, -1], {self.scalar()})",
            f"np.{self.pick('add', 'add', 'maximum')}.at({name}, {self.indices(length)}, 2)",
            f"{name}.flat[{self.pick('::2', '-1')}] = {self.number()}",
            f"{name}{self.pick('', '[::-1]')}.{self.pick('sort()', 'sort(0)', 'partition(0)')}",
            f"np.{self.pick('place', 'putmask')}({name}, {self.mask(name)}, [1, 2])",
            f"np.fill_diagonal({name}, {self.number()})",
        )
        return self.around(name, writing)

    def around(self, name, writing):
        """Returns `writing` between two reads of the array that it changes."""
        return lines(self.use(name), writing, self.use(name))

    def real_array_callee(self):
        name, new = self.array(), self.new_name()
        target = self.pick(name, name, f"{name}[::-1]", f"{name}.T")
        corner = ", ".join("0" * self.values[name].ndim)
        return self.pick(
            lambda: self.around(name, f"rng.shuffle({target})"),
            lambda: self.around(name, f"rng.permuted({target}, axis=0, out={target})"),
            lambda: self.around(name, f"memoryview({target})[{corner}] = {self.whole()}"),
            lambda: self.around(
                name, f"io.BytesIO(np.arange(3, dtype={name}.dtype).tobytes()).readinto({name})"
            ),
            lambda: self.around(name, f"foreign.add_into({target}, {self.whole()})"),
            lambda: f"{new} = foreign.call_between_writes(lambda x: x * 2 + {name}, {name})",
            lambda: f"log.append(memoryview({self.computed(name)}).tolist())",
            lambda: lines(
                f"noise = {self.pick(f'np.zeros({name}.shape)', f'{name}.astype(float)')}",
                self.use("noise"),
                "rng.random(out=noise)",
                f"{new} = {name} + np.floor(noise * 8)",
            ),
        )

    def kept_by_opaque_code(self):
        name = self.array()
        corner = ", ".join("0" * self.values[name].ndim)
        window = f"window{self.depth}"
        keeping, writing, reading = self.pick(
            (f"keeper.keep({name})", f"keeper.add({self.whole()})", "keeper.total()"),
            (f"keeper.keep(held := {name})", f"keeper.add({self.whole()})", "keeper.total()"),
            (f"keeper.keep({name}[1:])", f"keeper.add({self.whole()})", "keeper.total()"),
            (f"{window} = memoryview({name})", f"{window}[{corner}] = 4", f"{window}[{corner}]"),
            (f"{window} = {name}.flat", f"{window}[-1] = 4", f"{window}[0]"),
        )
        # At its first line, the keeper still has the array of the call before.
        earlier = ["keeper.add(1)"] if "keeper" in keeping and self.random.random() < 0.4 else []
        later = [self.around(name, writing), lines(self.write(name), f"log.append({reading})")]
        self.random.shuffle(later)
        return lines(*earlier, keeping, *self.maybe_inner(), *later)

    def user_helper(self):
        name, new = self.array(), self.new_name()
        target, steps = self.pick(name, name, f"{name}[1:]", f"{name}.T"), f"steps{self.depth}"
        return self.pick(
            lambda: self.around(name, f"add_into({target}, {self.operand()})"),
            lambda: f"{new} = clear_edge({target}, to={self.pick(self.number, self.scalar)})",
            lambda: f"{new} = differences({target})",
            lambda: f"{new} = Tally({target}).add({self.whole()}).add({self.scalar()}).array",
            lambda: self.around(name, f"Tally({target})[0] = {self.number()}"),
            lambda: self.around(name, f"Tally.negate({target})"),
            lambda: f"{new} = np.stack([row * 2 for row in bumped_rows({target})])",
            lambda: f"{new} = sum(bumped_rows({target}))",
            lambda: lines(
                f"{steps} = countdown({target})",
                f"next({steps})",
                self.tangle(name),
                f"{new} = {steps}.send({self.whole()})",
            ),
        )

    def selection(self):
        name, new = self.array(), self.new_name()
        mask = self.mask(name)
        selected = self.pick(
            f"{name}[{mask}]",
            f"{name}[{mask}]",
            f"{name}.T[({mask}).T]",
            f"{name}[::-1][{mask}]",
            f"{name}[({mask})[..., 0]]",
            f"{name}[..., ({mask}).reshape(-1, {name}.shape[-1]).any(0)]",
        )
        return self.pick(
            f"{new} = {selected}{self.pick('', ' * 2', '.cumsum()', '[:2]')}",
            f"{new} = {selected}.{self.pick('sum()', 'max(initial=-9)')}",
            f"{new} = {name} + len({selected})",
            lambda: lines(f"{new} = {selected}", self.write(name), f"{new} += 1"),
            f"{name}[{mask}] = {name}[{mask}][::-1]",
        )

    def index_assignment(self):
        name = self.array()
        shape = self.values[name].shape
        key = self.pick("index", f"..., index % {shape[-1]}", f"index, index % {shape[-1]}")
        value = self.pick(
            self.number,
            self.scalar,
            f"{self.twin(name)}[{key}] * 2",
            f"np.arange({name}[{key}].size).reshape({name}[{key}].shape)",
        )
        return lines(
            f"index = {self.indices(shape[0])}",
            f"{name}[{key}] {self.pick('=', '=', '+=', '-=')} {value}",
        )

    def complex_numbers(self):
        name, new, part = self.array(), self.new_name(), self.new_name()
        made = self.pick(
            f"{name} + 1j * {self.twin(name)}",
            f"{name} * (1 - 2j)",
            f"{name}.astype('{self.pick('complex64', 'complex128')}')",
            f"np.fft.fft({name}, 4)",
        )
        return lines(
            f"{new} = {made}",
            self.pick(
                lambda: lines(
                    f"{part} = {new}.{self.pick('real', 'imag')}", self.tangle(new, part)
                ),
                lambda: lines(f"{part} = {new}.real", f"{new} *= 1j", self.use(part)),
                lambda: f"{new}.imag = {self.pick(self.number, f'{new}.real * 2')}",
                f"{part} = ({new} * {new}.conj()).real",
                f"{part} = {new}.sum()",
                f"log.append(complex({new}.sum()))",
            ),
        )
