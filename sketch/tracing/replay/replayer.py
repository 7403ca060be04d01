"""Finds the routes that a loop's turns take, compiles those that pay, and replays turns by them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from sketch.errors import SketchError
from sketch.tracing.interception.flow import Loop
from sketch.tracing.replay.callees import Follower
from sketch.tracing.replay.frames import Frame
from sketch.tracing.replay.iterators import twin_of
from sketch.tracing.replay.memory import Contents, Undo, owner_of
from sketch.tracing.replay.routes import NoRoute, Register, Route
from sketch.tracing.replay.scheduling import Launch, Schedule, scheduled, time_in_numpy
from sketch.tracing.tape import costs
from sketch.tracing.tape.numbers import is_ordinary

# In microseconds, what following a turn costs beyond its steps, for each operation.
_FOLLOWED_OPERATION = 12
# And what leaving the tape and coming back to it costs.
_COST_OF_RESUMING = 300
# A route has to save this share of a turn's time.
_LEAST_GAIN = 0.15
_MOST_ROUTES, _MOST_FRUITLESS = 6, 12
# Kernels may have written this many arrays for each that a turn writes before they are copied back.
_KEPT_FOR_EACH = 3
_REASON = "a replayed turn needs its results"


@dataclass
class _Sighting:
    """A route as it was last followed, and the numbers of the registers that have differed."""

    route: Route
    varying: set[int] = field(default_factory=set)
    unsteady: set[int] = field(default_factory=set)
    schedule: Schedule | None = None
    is_scheduled: bool = False

    def compare(self, route: Route) -> bool:
        """Takes in a later turn by the same route, and returns whether more has differed."""
        count = len(self.varying) + len(self.unsteady)
        for then, now in zip(self.route.registers, route.registers, strict=True):
            if then.form != now.form:
                self.unsteady.add(now.number)
            elif repr(then.scalar) != repr(now.scalar):
                self.varying.add(now.number)
        self.route = route
        return len(self.varying) + len(self.unsteady) > count


class Replayer:
    """What one call knows of one loop's routes. All that it does goes by counted work."""

    def __init__(self, tape: Any, loop: Loop) -> None:
        self._tape, self._loop = tape, loop
        self._sightings: dict[Hashable, _Sighting] = {}
        # The latest to have held comes first.
        self.schedules: list[Schedule] = []
        # About how many microseconds a turn takes in NumPy.
        self.turn_time = 0.0
        # The time of the turns that NumPy has run since a route was last compiled, and from which
        # amount of that the next turn is followed.
        self.forgone, self.threshold = 0.0, costs.BEFORE_REPLAY
        # How many turns have been followed since then, and how many replayed and missed in all.
        self._fruitless = self.hits = self._misses = 0
        # Why the latest turn that was followed is not replayed, and whether it has given up.
        self.objection, self.has_given_up = "", False
        self.has_followed = False
        self._contents, self._undo = Contents(), Undo()

    def note_miss(self) -> None:
        """NumPy runs a turn."""
        self.forgone += self.turn_time
        self._misses += bool(self.schedules)
        if self._misses > 32 + 3 * self.hits and self._fruitless:
            self.give_up(self.objection or "its turns are too unlike each other")

    def give_up(self, objection: str) -> None:
        self.objection, self.has_given_up, self.schedules = objection, True, []

    def is_worth_resuming(self, total: int | None) -> bool:
        """Whether a new run of the loop, of so many turns, is to be replayed from its start."""
        return bool(self.schedules) and (
            total is None or total * self.turn_time >= _COST_OF_RESUMING
        )

    def why_numpy(self) -> str:
        """Returns why NumPy has run some of the loop's turns, for `explain()`."""
        if self.hits:
            return "these are the turns that are not replayed, and the Python of those that are"
        reason = "the loop's steps are too small, or change too much, to gain from the tape"
        return f"{reason}; not replayed: {self.objection}" if self.objection else reason

    # Finding routes.

    def follow(self, frame: FrameType, variables: dict[str, Any], iterator: Any) -> bool:
        """Follows the next turn, and returns whether it can now be replayed."""
        is_enough = self._fruitless >= _MOST_FRUITLESS or len(self.schedules) >= _MOST_ROUTES
        if is_enough or self.has_given_up:
            return False
        try:
            item = next(twin_of(iterator, [])) if self._loop.is_for else None
        except StopIteration:
            return False
        except NoRoute as objection:
            self.give_up(str(objection))
            return False
        self._fruitless += 1
        try:
            is_new = self._take_in(self._route_of(frame, variables, item))
        except NoRoute as objection:
            self.objection, is_new = str(objection), False
        if is_new:
            self.forgone, self.threshold, self._fruitless = 0, costs.BEFORE_REPLAY, 0
        elif not self.schedules and self._fruitless >= (6 if self._sightings else 2):
            self.give_up(self.objection or "its turns are too unlike each other")
        elif self._fruitless % 2 == 0:
            self.threshold = self.forgone + costs.BEFORE_REPLAY * 2 ** (self._fruitless // 2 - 2)
        return is_new

    def _route_of(self, frame: FrameType, variables: dict[str, Any], item: Any) -> Route:
        follower = Follower()
        try:
            Frame.follow_turn(follower, self._loop, frame, variables, item)
        except NoRoute:
            raise
        # The turn itself will raise, or else has done something that cannot be followed.
        except Exception as error:
            raise NoRoute(f"following a turn met a {type(error).__name__}") from None
        finally:
            follower.undo.run()
            time = time_in_numpy(follower.route)
            self._tape.costs.spent += time + _FOLLOWED_OPERATION * len(follower.route.operations)
        self.turn_time, self.has_followed = time, True
        return follower.route

    def _take_in(self, route: Route) -> bool:
        """A route is compiled once it has come twice, which also shows what varies in it."""
        sighting = self._sightings.get(signature := route.signature())
        if sighting is None:
            self._sightings[signature] = _Sighting(route)
            return False
        if not sighting.compare(route) and sighting.is_scheduled:
            return False
        if sighting.schedule in self.schedules:
            self.schedules.remove(sighting.schedule)
        sighting.is_scheduled = True
        with self._tape.compiling():
            sighting.schedule = self._schedule(signature, sighting)
        self.schedules.insert(0, sighting.schedule)
        return True

    def _schedule(self, signature: Hashable, sighting: _Sighting) -> Schedule:
        """Returns the route's compiled schedule. Earlier calls only spare it the work."""
        compiler, account, route = self._tape.compiler, self._tape.costs, sighting.route
        varying, unsteady = frozenset(sighting.varying), frozenset(sighting.unsteady)
        key = signature, varying, unsteady, _steady_parts(route.registers, varying, unsteady)
        hosted: set[Any] = set()
        schedule = compiler.tree.routes.get(key)
        schedule = schedule or scheduled(route, varying, unsteady, compiler, hosted)
        estimate = schedule
        if not self.schedules and estimate.gain < _LEAST_GAIN * self.turn_time:
            self.give_up("kernels would save little of a turn")
        if self.has_given_up or estimate.gain <= 0:
            raise NoRoute("kernels would save little of a turn")
        if not account.grants([each.stretch.last for each in estimate.launches], self.forgone):
            sighting.is_scheduled = False
            raise NoRoute("it would take longer to compile than the call has run")
        while refused := [x for x in schedule.launches if not self._compile(x)]:
            hosted.update(each for launch in refused for each in launch.computations)
            schedule = scheduled(route, varying, unsteady, compiler, hosted)
        if schedule is estimate:
            compiler.tree.keep_route(key, schedule)
        if not self._tape.is_loose:
            self._tape.flush(_REASON)
        account.has_kernels |= bool(schedule.launches)
        account.is_inexact |= any(each.stretch.last.is_inexact for each in schedule.launches)
        return schedule

    def _compile(self, launch: Launch) -> bool:
        if launch.kernels is None:
            given = self._tape.compiler, launch.numbers, launch.passed
            try:
                kernels = launch.stretch.known_kernels(*given) or launch.stretch.compile(*given)
            except SketchError as error:
                self._tape.fail(error)
            launch.kernels = None if isinstance(kernels, str) else kernels
        return launch.kernels is not None

    # Replaying.

    def replay(self, variables: dict[str, Any], iterator: Any) -> int:
        """Replays turns for as long as a route holds, and returns how many."""
        iterated: list[Any] = []
        items: Iterator[Any] = twin_of(iterator, iterated) if self._loop.is_for else _NO_ITEMS
        own = iterator if self._loop.is_for else _NO_ITEMS
        owners = {id(owner_of(each)) for each in iterated}
        contents, undo, schedules = self._contents, self._undo, self.schedules
        run = _run if self._tape.journal is None else self._run_timed
        most, count, gain = _KEPT_FOR_EACH * max(each.written for each in schedules), 0, 0.0
        try:
            for item in items:
                for schedule in schedules:
                    if schedule.replay(variables, item, contents, undo, run):
                        break
                    undo.run()
                else:
                    break
                next(own)
                count, gain = count + 1, gain + schedule.gain
                if schedule is not schedules[0]:
                    schedules.remove(schedule)
                    schedules.insert(0, schedule)
                if len(contents) > most or not owners.isdisjoint(contents):
                    contents.settle()
        finally:
            self.settle()
            self.hits += count
            self._tape.costs.saved += gain
        return count

    def settle(self) -> None:
        """Leaves every array as it is after the last whole turn."""
        self._undo.run()
        self._contents.settle()

    def _run_timed(self, launch: Launch, inputs: list[Any], numbers: Any) -> Sequence[Any]:
        assert launch.kernels is not None
        with self._tape.timed("", _REASON, launch.lines, launch.kernels.compiled.workload):
            return _run(launch, inputs, numbers)


_NO_ITEMS = itertools.repeat(None)


def _run(launch: Any, inputs: list[Any], numbers: Any) -> Any:
    """`numbers` has those that vary, by their places."""
    if not all(map(is_ordinary, numbers.values())):
        raise NoRoute("a number is a NaN or too large")
    return launch.stretch.run_kernels(launch.kernels, inputs, numbers)


def _steady_parts(registers: Sequence[Register], varying: Any, unsteady: Any) -> Hashable:
    """Returns the forms and the scalars that a schedule may have built in."""
    return tuple(
        (x.form, x.is_measured)
        if x.number not in unsteady and x.form
        else repr(x.scalar)
        if x.number not in varying
        else None
        for x in registers
    )
