"""Finds the routes that a loop's turns take, compiles those that pay, and replays turns by them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.replay.following import Follower
from sketch.tracing.replay.frames import Frame
from sketch.tracing.replay.iterators import ENDLESS, read_ahead
from sketch.tracing.replay.memory import Spares, Undo, WrittenArrays
from sketch.tracing.replay.routes import Computation, NoRoute, Route, Signature
from sketch.tracing.replay.schedules import RouteSchedule, WorkloadCall, time_in_numpy
from sketch.tracing.replay.scheduling import Findings, scheduled
from sketch.tracing.replay.source import raise_if_signalled
from sketch.tracing.tape import costs
from sketch.tracing.tape.numbers import is_ordinary

# In microseconds, what following a turn costs beyond its steps, for each operation.
_FOLLOWED_OPERATION = 12
# And what leaving the tape and coming back to it costs.
_COST_OF_RESUMING = 300
# And what starting a replay costs, and how much replays may lose before it gives up.
_COST_OF_A_START, _MOST_LOSS = 15.0, 1000
# A route has to save this share of a turn's time.
_LEAST_GAIN = 0.15
_MOST_ROUTES, _MOST_MISSES = 6, 16
# A loop that has left a gaining tape waits this many times less before it is replayed.
_HURRY = 4
# So many turns in a row may be followed in vain: before any is replayed, and ever.
_FRUITLESS_AT_FIRST, _MOST_FRUITLESS = 6, 12
# `WrittenArrays` is settled once it holds this many arrays for each that a turn writes.
_KEPT_FOR_EACH = 3
_LITTLE_GAIN = "kernels would save little of a turn"
_UNLIKE = "its turns are too unlike each other"
_REASON = "a replayed turn needs its results"


@dataclass
class _Sighting:
    """A route as it was last followed, and the numbers of the registers that have differed."""

    route: Route
    varying: set[int] = field(default_factory=set)
    unsteady: set[int] = field(default_factory=set)
    schedule: RouteSchedule | None = None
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

    def __init__(self, tape: Any, loop: BytecodeLoop) -> None:
        self._tape, self._loop, self._is_nested = tape, loop, len(tape.visits) > 1
        self._sightings: dict[Signature, _Sighting] = {}
        # The latest to have held comes first.
        self.schedules: list[RouteSchedule] = []
        # About how many microseconds a turn takes in NumPy.
        self.turn_time = 0.0
        # The time of the turns that NumPy has run since a route was last compiled, and from which
        # amount of that the next turn is followed.
        self.forgone, self._threshold = 0.0, costs.BEFORE_REPLAY
        # How many turns have been followed and replayed since then.
        self._fruitless = self._hits_since = 0
        self._has_replayed = False
        # The microseconds by which its latest replays have been slower than NumPy, or quicker.
        self._loss = 0.0
        # By how many the latest turns that NumPy has run outnumber those that were replayed.
        self._misses = 0
        # Why the latest turn that was followed is not replayed, and whether it has given up.
        self._objection, self.has_given_up = "", False
        self.has_followed = False
        # Whether the latest replay ended at a turn for which no route held, which is the next.
        self.has_just_missed = False
        self._contents, self._undo = WrittenArrays(), Undo()

    def note_miss(self) -> None:
        """NumPy runs a turn."""
        self.forgone, self.has_just_missed = self.forgone + self.turn_time, False
        self._misses += bool(self.schedules)
        if self._misses > _MOST_MISSES and self._fruitless >= _FRUITLESS_AT_FIRST:
            self.give_up(self._objection or _UNLIKE)

    def give_up(self, objection: str) -> None:
        self._objection, self.has_given_up, self.schedules = objection, True, []

    def _at_stake(self, turns_left: int) -> float:
        """Returns the time of the turns that NumPy has run and, as things stand, is sure to run."""
        if self._misses > 1 or not self.schedules:
            return self.forgone + turns_left * self.turn_time / 2
        # A branch that has been taken twice will most likely be taken as often again.
        missed = self.forgone / max(self.turn_time, 1)
        share = missed / (missed + self._hits_since) if missed >= 2 else 0
        return self.forgone + share * turns_left * self.turn_time / 2

    def is_due(self, turns_left: int, is_hurried: bool) -> bool:
        """Whether the next turn is to be followed, if no route holds for it.

        It `is_hurried` if the loop has left a tape that would have been compiled by now.
        """
        if is_hurried and not self.schedules:
            # It is best to learn at once whether the loop has to go back to the tape.
            return not self.has_followed or self._at_stake(turns_left) >= self._threshold / _HURRY
        return self._at_stake(turns_left) >= self._threshold

    def is_worth_resuming(self, total: int | None) -> bool:
        """Whether a new run of the loop, of so many turns, is to leave the tape at its start."""
        is_long = total is None or total * self.turn_time >= _COST_OF_RESUMING
        return is_long and self.has_followed and not self.has_given_up

    def why_numpy(self) -> str:
        """Returns why NumPy has run some of the loop's turns, for `explain()`."""
        if self._has_replayed:
            reason = "these are the turns that are not replayed, and the Python of those that are"
            return (
                f"{reason}; no longer replayed: {self._objection}" if self.has_given_up else reason
            )
        reason = "the loop's steps are too small, or change too much, to gain from the tape"
        return f"{reason}; not replayed: {self._objection}" if self._objection else reason

    # Finding routes.

    def follow(
        self, frame: FrameType, variables: dict[str, Any], item: Any, turns_left: int
    ) -> bool:
        """Follows a turn, and returns whether it can now be replayed."""
        is_enough = self._fruitless >= _MOST_FRUITLESS or len(self.schedules) >= _MOST_ROUTES
        if is_enough or self.has_given_up:
            self._fruitless, self._threshold = _MOST_FRUITLESS, math.inf
            return False
        self._fruitless += 1
        try:
            route = self._route_of(frame, variables, item)
            is_new = self._take_in(route, self._at_stake(turns_left))
        except NoRoute as objection:
            self._objection, is_new = str(objection), False
        except RecursionError:
            self._objection, is_new = "its values are nested too deeply", False
        except Exception as error:
            raise_if_signalled(error)
            self._tape.fail(error)
        if is_new:
            self.forgone, self._threshold = 0, costs.BEFORE_REPLAY
            self._fruitless = self._hits_since = self._misses = 0
        elif not self.schedules:
            if self._fruitless >= (_FRUITLESS_AT_FIRST if self._sightings else 2):
                self.give_up(self._objection or _UNLIKE)
        elif self._fruitless % 2 == 0 and self._misses <= 1:
            # It takes two turns to compile a route, and each pair that fails doubles the wait.
            self._threshold = 2 * max(self._threshold, self._at_stake(turns_left))
        return is_new

    def _route_of(self, frame: FrameType, variables: dict[str, Any], item: Any) -> Route:
        follower = Follower()
        try:
            Frame.follow_turn(follower, self._loop, frame, variables, item)
        except NoRoute:
            raise
        except Exception as error:
            raise_if_signalled(error)
            raise NoRoute(f"line {follower.line[1]} cannot be followed") from None
        finally:
            follower.undo.run()
            follower.let_go()
            time = time_in_numpy(follower.route)
            self._tape.costs.spent += time + _FOLLOWED_OPERATION * len(follower.route.operations)
        self.turn_time, self.has_followed = time, True
        return follower.route

    def _take_in(self, route: Route, at_stake: float) -> bool:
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
            sighting.schedule = self._schedule(signature, sighting, at_stake)
        self.schedules.insert(0, sighting.schedule)
        return True

    def _schedule(
        self, signature: Signature, sighting: _Sighting, at_stake: float
    ) -> RouteSchedule:
        """Returns the route's compiled schedule. Earlier calls only spare it the work."""
        compiler, account, route = self._tape.compiler, self._tape.costs, sighting.route
        varying, unsteady = frozenset(sighting.varying), frozenset(sighting.unsteady)
        findings, hosted = (
            Findings(varying, unsteady, self._cut_for(signature), self._is_nested),
            set[Any](),
        )
        key = signature, findings, _particulars(route, varying)
        first = compiler.tree.routes.get(key) or scheduled(route, findings, compiler, hosted)
        if not self.schedules and first.gain < _LEAST_GAIN * (self.turn_time + _COST_OF_A_START):
            self.give_up(_LITTLE_GAIN)
        if self.has_given_up or first.gain < 0:
            raise NoRoute(_LITTLE_GAIN)
        wanted = {each.outline: each.stretch.last for each in first.launches}
        if not account.grants(wanted, at_stake):
            sighting.is_scheduled = False
            raise NoRoute("it would take longer to compile than the call has run")
        schedule = first
        while refused := [x for x in schedule.launches if not self._compile(x)]:
            hosted.update(each for launch in refused for each in launch.computations)
            schedule = scheduled(route, findings, compiler, hosted)
        # The decisions above go by the first schedule, so no other may take its place.
        if schedule is first:
            compiler.tree.keep_route(key, schedule)
        if not self._tape.is_loose:
            self._tape.flush(_REASON)
        account.has_kernels |= bool(schedule.launches)
        account.is_inexact |= any(each.stretch.last.is_inexact for each in schedule.launches)
        return schedule

    def _cut_for(self, signature: Signature) -> int | None:
        """Returns where a route branches off a compiled one that has no steps left by then."""
        for other, sighting in self._sightings.items():
            if sighting.schedule in self.schedules and other != signature:
                place = signature.departure_from(other)
                rest = sighting.route.operations[place:]
                if not any(isinstance(each, Computation) and each.work > 1 for each in rest):
                    return place
        return None

    def _compile(self, launch: WorkloadCall) -> bool:
        if launch.kernels is None:
            given = self._tape.compiler, launch.numbers, launch.passed
            kernels = launch.stretch.known_kernels(*given) or launch.stretch.compile(*given)
            launch.kernels = None if isinstance(kernels, str) else kernels
        return launch.kernels is not None

    # Replaying.

    def replay(self, variables: dict[str, Any], item: Any, iterator: Any, is_seen: bool) -> int:
        """Replays the turn that has `item`, and then all that it can. Returns how many it has.

        If it `is_seen` by code that may run meanwhile, each turn brings the arrays up to date.
        """
        ahead = read_ahead(iterator) if self._loop.is_for else ENDLESS
        contents, undo, schedules, spares = self._contents, self._undo, self.schedules, Spares()
        run = partial(_run if self._tape.journal is None else self._run_timed, spares.call)
        most = 0 if is_seen else _KEPT_FOR_EACH * max(each.written for each in schedules)
        least_gain = self._loss - self._most_loss
        count, gain, self.has_just_missed = 0, -_COST_OF_A_START, False
        try:
            for each in itertools.chain([item], ahead.items):
                for schedule in schedules:
                    launched = spares.count
                    if schedule.replay(variables, each, contents, undo, run):
                        break
                    undo.run()
                    gain -= schedule.loss_after(spares.count - launched)
                else:
                    self.has_just_missed = True
                    break
                if count and iterator is not None:
                    next(iterator)
                count, gain = count + 1, gain + schedule.gain
                if schedule is not schedules[0]:
                    schedules.remove(schedule)
                    schedules.insert(0, schedule)
                if contents and (len(contents) > most or contents.may_hold_any(ahead.arrays)):
                    contents.settle()
                if gain < least_gain:
                    break
        finally:
            self.settle()
            self._note_replay(count, gain)
        return count

    @property
    def _most_loss(self) -> float:
        return _MOST_LOSS + 2 * self.turn_time

    def _note_replay(self, count: int, gain: float) -> None:
        self._hits_since, self._misses = self._hits_since + count, max(self._misses - count, 0)
        self._has_replayed |= count > 0
        self._tape.costs.saved += gain
        self._loss = max(self._loss - gain, -_MOST_MISSES * self._most_loss)
        if self._loss > self._most_loss:
            self.give_up("its turns too often take another branch than the one before")

    def settle(self) -> None:
        """Leaves every array as it is after the last whole turn."""
        self._undo.run()
        self._contents.settle()

    def _run_timed(self, call: Any, launch: WorkloadCall, inputs: list[Any], numbers: Any) -> Any:
        assert launch.kernels is not None
        with self._tape.timed("", _REASON, launch.lines, launch.kernels.compiled.workload):
            return _run(call, launch, inputs, numbers)


def _run(call: Any, launch: Any, inputs: list[Any], numbers: Any) -> Any:
    """`numbers` has those that vary, by their places."""
    if not all(map(is_ordinary, numbers.values())):
        raise NoRoute("a number is a NaN or too large")
    return launch.stretch.run_kernels(launch.kernels, inputs, numbers, call)


def _particulars(route: Route, varying: Set[int]) -> Hashable:
    """Returns all that a schedule depends on beyond its route's signature and findings."""
    arrays = [(x.form, x.is_measured) for x in route.registers if x.form]
    scalars = [repr(x.scalar) for x in route.registers if x.number not in varying]
    return *arrays, *scalars, *(x.written for x in route.operations if isinstance(x, Computation))
