"""Statements that need no break: views, new arrays and assignments."""

import random

from tests.jit.programs.world import STATE

TYPES = ["int32", "int64", "float32", "float64"]


class ArrayStatements:
    """Draws source text. It is often invalid, and the caller finds that out by running it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # These are the variables so far, as one of the calls has them.
        self.values = {}
        # This is the number in the latest variable's name. The arguments are `v0` and `v1`.
        self.named = 1

    def pick(self, *choices):
        """One of `choices`, called if it can be."""
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def name(self):
        return self.random.choice(list(self.values))

    def new_name(self):
        self.named += 1
        return f"v{self.named}"

    def number(self):
        if self.random.random() < 0.6:
            return self.pick("1", "2", "-3", "0.5")
        return f"({self.pick(*STATE)})"

    def item(self, length):
        def bound():
            return self.pick("", self.random.randint(-length, length))

        return self.pick(
            ":",
            lambda: f"{bound()}:{bound()}",
            lambda: f"{bound()}:{bound()}:{self.pick(-2, -1, 2, 3)}",
            lambda: str(self.random.randrange(-length, length)),
        )

    def key(self, name, lists=True):
        shape = self.values[name].shape
        items = [self.item(length) for length in shape]
        if shape and lists and self.random.random() < 0.2:
            axis = self.random.randrange(len(shape))
            items[axis] = str(self.random.choices(range(shape[axis]), k=self.random.randint(1, 3)))
        cut = self.random.randint(0, len(items))
        items = self.pick(items, items, items[:cut], ["...", *items[cut:]])
        if self.random.random() < 0.15:
            items.insert(self.random.randint(0, len(items)), "None")
        return ", ".join(items) or "..."

    def view(self):
        name = self.name()
        rank = self.values[name].ndim
        axis = self.random.randrange(max(rank, 1))
        return self.pick(
            name,
            f"{name}.T",
            lambda: f"{name}[{self.key(name)}]",
            lambda: f"{name}[{self.key(name, lists=False)}]",
            f"{name}.transpose({self.random.sample(range(rank), rank)})",
            f"{name}.reshape({self.pick('-1', '2, -1', '-1, 3')}, order='{self.pick(*'CCF')}')",
            f"{name}.{self.pick('ravel', 'ravel', 'flatten', 'squeeze', 'copy')}()",
            f"np.{self.pick('flip', 'expand_dims')}({name}, {axis})",
            f"np.split({name}, [1], {axis})[1]",
            f"{name}.astype('{self.pick(*TYPES)}', copy={self.pick(True, False)})",
        )

    def operand(self):
        return self.pick(self.number, self.number, self.name, self.view)

    def new_array(self):
        a = self.pick(self.name, self.view)
        return self.pick(
            lambda: f"{a} {self.pick(*'+-*')} {self.operand()}",
            lambda: f"np.maximum({a}, {self.operand()})",
            lambda: f"np.where({a} > 0, {self.operand()}, {a})",
            f"{a}.max({self.pick('', '0', '-1, keepdims=True')})",
            f"np.{self.pick('zeros_like', 'ones_like', 'copy', 'negative')}({a})",
            lambda: f"np.concatenate([{a}, {self.name()}], {self.pick(0, -1)})",
            f"np.pad({a}, 1)",
        )

    def masked(self):
        # NumPy also takes masks that fit only because they are empty, or select one element.
        names = [name for name, value in self.values.items() if value.size and value.ndim]
        name, other = self.pick(*names), self.pick(*names)
        twin = self.pick(*[n for n in names if self.values[n].shape == self.values[name].shape])
        test = f"{self.pick('<', '>=')} {self.number()}"
        key = self.pick(
            f"{other} {test}",
            f"{other} {test}",
            f"{other}[..., 0] {test}",
            f"{other}[..., 0] {test}, 0",
            f":, {other}[0] {test}",
            f"0, ..., {other}[0, 0] {test}",
        )
        # A mask that is spelled twice must be the same both times.
        is_steady = not any(read in key for read in STATE)
        value = self.pick(self.number, f"-{twin}[{key}] * 2" if is_steady else "1")
        return f"{name}[{key}] {self.pick('=', '=', '+=', '*=')} {value}"

    def array_statement(self):
        new, name = self.new_name(), self.name()
        operator = self.pick("+=", "-=", "*=")
        return self.pick(
            lambda: f"{new} = {self.view()}",
            lambda: f"{new} = {self.view()}",
            lambda: f"{new} = {self.new_array()}",
            lambda: f"{new} = {self.new_array()}",
            lambda: f"{name} {operator} {self.operand()}",
            lambda: f"{name}[{self.key(name)}] {self.pick('=', operator)} {self.operand()}",
            lambda: f"{self.view()}[{self.pick('...', 0, '1:')}] = {self.operand()}",
            lambda: f"np.subtract({self.name()}, {self.operand()}, out={self.view()})",
            lambda: f"np.add({name}, 1, out={self.view()}, where={self.name()} > 0)",
            lambda: f"np.clip({name}, -2, {self.number()}, out={self.pick(name, self.view)})",
            self.masked,
        )
