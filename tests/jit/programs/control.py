"""Statements in which Python needs the data: branches, loops, errors and effects."""

from tests.jit.programs.pieces import Pieces, block, lines


class ControlStatements(Pieces):
    def goes_both_ways(self, condition):
        """Says whether the condition holds in some of the calls and not in others."""
        raise NotImplementedError

    def condition(self):
        for _ in range(6):
            name, level = self.array(), self.pick(-2, 0, 0, 1, 3)
            condition = self.pick(
                f"{self.scalar()} {self.pick('<', '>', '>=')} {level}",
                f"{self.scalar()} > {self.scalar()}",
                f"({name} > {level}).{self.pick('any', 'all')}()",
                f"not np.all({name})",
                f"{self.scalar()} % 2",
                f"{level} in {name}",
                f"{level} < {self.scalar()} < 5 or np.array_equal({name}, abs({name}))",
            )
            if self.goes_both_ways(condition):
                break
        return condition

    def step(self):
        """Returns a statement whose outcome shows later, since it changes an older variable."""
        name = self.array()
        return self.pick(
            lambda: self.write(name),
            lambda: f"{name} = {self.computed(name)}",
            lambda: f"log.append({self.random.randrange(100)})",
        )

    def body(self):
        steps = [self.step(), *self.maybe_inner()]
        self.random.shuffle(steps)
        return lines(*steps)

    def branch(self):
        new, test, name = self.new_name(), self.condition(), self.array()
        return self.pick(
            lambda: block(f"if {test}:", self.body()),
            lambda: lines(block(f"if {test}:", self.body()), block("else:", self.inner())),
            lambda: lines(
                block(f"if {test}:", f"{new} = {self.view()}"),
                block(f"elif {self.condition()}:", f"{new} = {name}", self.body()),
                block("else:", f"{new} = {self.new_array()}"),
            ),
            lambda: f"{new} = {name} if {test} else {self.computed(name)}",
        )

    def loop(self):
        name, turn = self.array(), f"turn{self.depth}"
        leave = self.pick("break", "continue")
        return self.pick(
            lambda: lines(
                f"{turn} = 0",
                block(f"while {turn} < 3 and ({self.condition()}):", self.body(), f"{turn} += 1"),
                f"log.append({turn})",
            ),
            lambda: lines(
                f"{turn} = 0",
                block(
                    f"while abs({name}).max() > 1 and {turn} < 8:",
                    self.pick(f"{name} = {name} // 2", f"{name} -= np.sign({name})"),
                    f"{turn} += 1",
                ),
            ),
            lambda: block(
                f"for {turn} in range({self.below(4)}):", self.body(), f"{name} += {turn}"
            ),
            lambda: block(
                f"for {turn} in range({self.below(5)} + 3):",
                f"{name}[{turn} % len({name})] += {name}[({turn} - 1) % len({name})] - {turn}",
            ),
            lambda: lines(
                block(
                    f"for {turn} in range(3):",
                    self.body(),
                    block(f"if {self.condition()}:", leave),
                    self.step(),
                ),
                block("else:", self.step()),
            ),
            lambda: block(
                f"for row in {name}:", block("if row.sum() > 0:", self.write(self.array()))
            ),
        )

    def python_value(self):
        scalar, name = self.scalar(), self.array()
        value = self.pick(
            f"{self.pick('float', 'int', 'round', 'bool')}({scalar})",
            f"{scalar}.item()",
            f"{name}.item({self.pick(0, -1)})",
            f"{self.pick('max', 'min')}(1, {scalar})",
            f"max({name}.ravel())",
            f"sum({name}.ravel().tolist())",
            f"sorted({name}.ravel())[0]",
            f"(hash({scalar} + 0.0) % 5)",
            f"len(set({name}.ravel()))",
            f"{{0: 2, 1: -1, 5: 3}}.get({scalar}, 0.5)",
            f"[1, 0.5, -3][{self.below(3)}]",
        )
        return self.pick(
            lambda: f"{self.new_name()} = {self.name()} {self.pick(*'+-*')} {value}",
            lambda: f"{self.array()}[{self.pick('...', 0, '1:')}] = {value}",
        )

    def data_slice(self):
        name = self.array()
        bound = self.below(len(self.values[name]) + 1)
        key = self.pick(
            f":{bound}", f"{bound}:", f"::{bound} + 1", f"{bound} - 1", f"..., :{bound}"
        )
        return self.pick(
            lambda: f"{self.new_name()} = {name}[{key}]",
            lambda: f"{self.new_name()} = {name}[{key}].sum()",
            lambda: f"{name}[{key}] {self.pick('=', '+=')} {self.number()}",
        )

    def index_error(self):
        """Returns a statement whose index is out of range for some data."""
        name, new = self.array(), self.new_name()
        index = f"{self.array()}.astype(int){self.pick('', ' * 2', ' - 1', '.ravel()[:2]')}"
        return self.pick(
            f"{new} = {name}[{index}]",
            f"{name}[{index}]",
            f"{new} = np.take({name}, {index}, -1)",
            f"{name}[{index}] {self.pick('=', '+=')} {self.whole()}",
            lambda: f"{new} = {name}[{self.scalar()}.astype(int)]",
        )

    def data_error(self):
        """Returns a statement that fails for some data, and the class of its error."""
        name, new = self.array(), self.new_name()
        return self.pick(
            lambda: (self.index_error(), "IndexError"),
            lambda: (self.index_error(), "LookupError"),
            lambda: (f"{new} = {name}[{self.mask(name)}].max()", "ValueError"),
            lambda: (f"{new} = {name}[{self.mask(name)}].reshape(2, -1)", "ValueError"),
            lambda: (f"{new} = {name} * (4 // int({self.scalar()}))", "ZeroDivisionError"),
            lambda: (block(f"if {self.condition()}:", "raise KeyError('data')"), "KeyError"),
            lambda: (block(f"if {self.condition()}:", self.sure_error()), "Exception"),
        )

    def fixed_error(self):
        """Returns a statement that fails whatever the data, and the class of its error."""
        name = self.array()
        rank, length = self.values[name].ndim, len(self.values[name])
        return self.pick(
            (f"{name}[..., None].repeat(2, -1) + np.ones(3)", "ValueError"),
            (f"{name}[...] = np.ones({self.values[name].shape[-1] + 1})", "ValueError"),
            (f"{name}.reshape({self.values[name].size + 1})", "ValueError"),
            (f"np.concatenate([{name}, {name}[None]])", "ValueError"),
            (f"{name}.sum(axis={rank})", self.pick("IndexError", "np.exceptions.AxisError")),
            (f"np.flip({name}, {-rank - 1})", "ValueError"),
            (f"{name}[{length}]", "IndexError"),
            (f"np.add({name}, 0.5, out={name}.astype(int))", "TypeError"),
            (f"len({name}.sum())", "TypeError"),
        )

    def sure_error(self):
        return self.fixed_error()[0]

    def guarded(self, risky, error):
        before = [self.step()] if self.random.random() < 0.6 else []
        caught = self.pick(error, error, f"(OSError, {error})", "Exception")
        parts = [block("try:", *before, risky, self.body())]
        if self.random.random() < 0.15:
            parts = [block("try:", *parts, block("finally:", self.step()))]
        parts.append(block(f"except {caught}:", self.body()))
        for clause in ("else:", "finally:"):
            if self.random.random() < 0.35:
                parts.append(block(clause, self.step()))
        return lines(*parts)

    def handler(self):
        return self.guarded(*self.pick(self.data_error, self.data_error, self.fixed_error))

    def errstate(self):
        name, new = self.array(), self.new_name()
        other = self.twin(name)
        setting, risky = self.pick(
            ("divide", f"np.floor(8 / {name})"),
            ("divide", f"({other} * 2 + 1) // {name}"),
            ("invalid", f"{name} / {name}"),
            ("invalid", f"np.sqrt({name} * abs({name}) * 1.0)"),
            ("over", f"np.sign(np.maximum({name}, 0).astype('float32') * 2.0**126)"),
        )
        raising = f"with np.errstate({self.pick(setting, 'all')}='raise'):"
        used = self.pick(f"{new} = {risky}", f"{name} = {risky}", risky)
        return self.pick(
            lambda: self.guarded(block(raising, used, self.step()), "FloatingPointError"),
            lambda: block(raising, self.guarded(used, "ArithmeticError")),
            block("with np.errstate(all='ignore'):", f"{new} = np.isfinite({risky}) * {other}"),
        )

    def with_block(self):
        name = self.array()
        risky, error = self.pick(self.data_error, self.fixed_error)
        quiet, raised = f"contextlib.suppress({error})", f"raised_by({name}, {self.whole()})"
        return self.pick(
            lambda: block(f"with {quiet}:", self.step(), risky, self.body()),
            lambda: block(f"with {quiet}, {raised}:", self.use(name), risky, self.step()),
            lambda: block(f"with {raised} as higher:", self.use("higher"), self.body()),
        )

    def escaping_error(self):
        name = self.array()
        return self.pick(
            lambda: self.data_error()[0],
            lambda: lines(self.step(), self.index_error(), self.pick(self.logging, self.draw)),
            lambda: lines(block("try:", self.data_error()[0]), block("finally:", self.step())),
            block("with np.errstate(all='raise'):", f"{self.new_name()} = {name} / {name}"),
        )

    def early_return(self):
        result = self.pick("None", lambda: f"{self.view()}, {self.scalar()}, 'early'")
        return block(f"if {self.condition()}:", f"return {result}")

    def logging(self):
        name, scalar = self.array(), self.scalar()
        return self.pick(
            f"log.append({self.pick(scalar, f'float({scalar})', f'{name}.tolist()')})",
            lambda: f"log.append({self.pick(name, self.view, self.computed(name))})",
            lambda: lines(f"log.append(({name}, {name}.copy()))", self.write(name)),
            f"log.append(({name}.shape, str({name}.dtype), type({name}) is np.ndarray))",
            f"print({self.pick(name, scalar)} + 0.0{self.pick('', ', file=stream')})",
            f"print('step', {self.random.randrange(100)})",
            f"stream.write(repr({self.pick(name, scalar)} + 0.0))",
            f"print(format({scalar} + 0.0, '.2f'))",
            lambda: lines("count += 1", f"{self.new_name()} = {name} + count % 4"),
            lambda: f"{self.new_name()} = {name} - next(tickets) % 4",
        )

    def stored_state(self):
        place, name = self.pick("state.kept", "held"), self.array()
        stored = self.pick(name, "v0", self.view, self.computed(name), self.computed("v1"))
        return self.pick(
            lambda: lines(self.tangle(place), f"{place} = {stored}"),
            lambda: lines(self.use(place), f"{place} = {name}", self.tangle(place, name)),
            lambda: lines(f"{self.new_name()} = {place}", f"{place} = {place} + v0"),
            lambda: lines(f"{place} += {self.pick(self.whole, name)}", self.use(place)),
            lambda: lines(self.use("state.total"), f"state.total += {self.scalar()}"),
        )

    def draw(self):
        name, new = self.array(), self.new_name()
        return self.pick(
            f"{new} = {name} + rng.integers(-3, 4, {name}.shape)",
            f"{new} = {name} - np.floor(rng.random({name}.shape) * 8)",
            f"{name} * rng.random({name}.shape)",
            f"{new} = rng.integers(abs({name}).astype(int) + 1)",
            f"{new} = rng.{self.pick('permutation', 'choice')}({name})",
            f"{new} = rng.integers(5, size={self.below(4)})",
            f"{new} = {name} * dice.choice([1, -1, 2])",
        )
