"""Expressions and small statements that the statements with breaks are made of."""

import textwrap

from tests.jit.programs.arrays import ArrayStatements


def lines(*statements):
    return "\n".join(statements)


def block(header, *statements):
    return lines(header, textwrap.indent(lines(*statements), "    "))


class Pieces(ArrayStatements):
    def inner(self):
        """Returns a statement to go inside another."""
        raise NotImplementedError

    def maybe_inner(self):
        """Returns a list of one statement or none, to stand between two related steps."""
        return [self.inner()] if self.random.random() < 0.35 else []

    def array(self):
        """Returns the name of a variable that has an axis and an element."""
        return self.pick(*[n for n, value in self.values.items() if value.ndim and value.size])

    def twin(self, name):
        """Returns the name of a variable with the same shape, which may be the same one."""
        shape = self.values[name].shape
        return self.pick(*[n for n, value in self.values.items() if value.shape == shape])

    def whole(self):
        return self.pick("1", "2", "-3")

    def computed(self, name):
        """Returns an expression for a new array that is shaped like `name`."""
        return self.pick(
            lambda: f"({name} {self.pick(*'+-*')} {self.number()})",
            lambda: f"({name} {self.pick(*'+-')} {self.twin(name)})",
            f"np.maximum({name}, {self.pick(-1, 2)})",
        )

    def scalar(self):
        """Returns an expression for a NumPy scalar that depends on the data."""
        name = self.array()
        place = ", ".join(self.pick("0", "-1") for _ in self.values[name].shape)
        return self.pick(
            f"{name}.{self.pick('sum', 'max', 'min')}()",
            f"np.{self.pick('sum', 'max', 'min')}({name} - 1)",
            f"{name}[{place}]",
            f"({name} > 0).sum()",
            f"{name}.argmax()",
        )

    def below(self, limit):
        """Returns an expression for an integer in `range(limit)` that depends on the data."""
        return self.pick(
            lambda: f"int({self.scalar()}) % {limit}",
            lambda: f"({self.array()} > 0).sum() % {limit}",
        )

    def mask(self, name):
        return f"{self.twin(name)} {self.pick('<', '>', '>=', '!=')} {self.pick(-1, 0, 1, 2)}"

    def indices(self, length):
        """Returns an expression for an index array that is in range, and often has repeats."""
        return self.pick(
            lambda: f"{self.array()}.ravel().astype('{self.pick('int32', 'int64')}') % {length}",
            lambda: f"{self.array()}.astype(int) % {length} - {length}",
            lambda: f"np.flatnonzero({self.array()} > 0) % {length}",
            f"np.array([0, -1, 0]) % {length}",
        )

    def write(self, target):
        """Returns a statement that changes the array `target` in place, whatever its shape."""
        return self.pick(
            lambda: f"{target}[...] {self.pick('+=', '-=', '*=')} {self.whole()}",
            lambda: f"{target}[..., {self.pick(0, -1, '::2')}] = {self.number()}",
            lambda: f"{target}[{self.pick(0, '1:')}] {self.pick('=', '+=')} {self.scalar()}",
            f"{target}[{target} > 0] -= 2",
            f"np.negative({target}, out={target})",
            f"{target}.fill({self.whole()})",
        )

    def use(self, source):
        """Returns a statement that reads `source` into a new variable, beside an older one."""
        other = self.pick(self.whole, self.scalar, self.name, "v0", "v1")
        return f"{self.new_name()} = {source} {self.pick(*'++-*')} {other}"

    def tangle(self, *arrays):
        """Returns a few reads and writes of arrays that may share memory, in a random order."""
        steps = [self.write(array) for array in arrays if self.random.random() < 0.8]
        steps += [self.use(self.pick(*arrays)) for _ in range(self.random.randint(1, 2))]
        steps += self.maybe_inner()
        self.random.shuffle(steps)
        return lines(*steps)
