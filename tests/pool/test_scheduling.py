"""The pure parts of the pool."""

import asyncio

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.pool.backoff import Backoff
from broker.pool.gate import Gate
from broker.pool.locks import PathLocks
from broker.pool.turns import Turns
from broker.pool.watch import LoopIterations
from protocol import wire
from protocol.errors import WireError
from protocol.outcome import Outcome


@given(st.lists(st.lists(st.integers(0, 11), max_size=20), max_size=8))
def test_few_callers_begin_in_an_iteration_and_each_ones_calls_keep_their_order(arrivals):
    async def play():
        iterations, begun, tasks = LoopIterations(), [], []
        turns = Turns(iterations)

        async def call(caller, number):
            if turn := turns.take(caller):
                await turn
            begun.append((iterations.current(), caller, number))

        for callers in arrivals:
            for caller in callers:
                tasks.append(asyncio.create_task(call(caller, len(tasks))))
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)
        return begun

    begun = asyncio.run(play())
    assert len(begun) == sum(map(len, arrivals))
    for iteration, caller, _ in begun:
        numbers = [number for _, other, number in begun if other == caller]
        assert numbers == sorted(numbers)
        assert len({other for when, other, _ in begun if when == iteration}) <= 8  # its count may span two


def test_agents_are_served_in_turn():
    gate = Gate(total=3, each=3)
    assert [gate.enter("flood") for _ in range(4)] == [True, True, True, False]
    assert gate.enter("calm")  # with nothing running, it never waits for another agent
    assert not gate.enter("calm")
    for ticket in range(5):
        gate.wait("flood", f"flood {ticket}")
    gate.wait("calm", "calm")
    assert gate.leave("flood") == []
    assert gate.leave("flood") == ["flood 0"]
    assert gate.leave("flood") == ["calm"]
    assert gate.leave("calm") == ["flood 1"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["come", "come", "go", "quit"])), max_size=60))
def test_the_gate_keeps_its_bounds_and_strands_nobody(events):
    gate = Gate(total=3, each=2)
    inside, waiting = [], []

    def leave(ticket):
        inside.remove(ticket)
        for admitted in gate.leave(ticket[0]):
            assert admitted == next(other for other in waiting if other[0] == admitted[0])
            waiting.remove(admitted)
            inside.append(admitted)

    for number, (agent, event) in enumerate(events):
        own = [ticket for ticket in (inside if event == "go" else waiting) if ticket[0] == agent]
        if event == "come" and gate.enter(agent):
            inside.append((agent, number))
        elif event == "come":
            gate.wait(agent, (agent, number))
            waiting.append((agent, number))
        elif own and event == "go":
            leave(own[0])
        elif own:
            assert gate.give_up(agent, own[-1])
            waiting.remove(own[-1])
        assert all(sum(ticket[0] == name for ticket in inside) <= 2 for name in "abc")
        assert len(inside) <= 3 + 2
    while inside:
        leave(inside[0])
    assert (waiting, gate.running, gate.waiting) == ([], 0, 0)


PATHS = st.sets(st.sampled_from(["/p", "/p/a", "/p/a/x", "/p/ab", "/q", "git:/p"]), min_size=1, max_size=2)


@given(st.lists(PATHS | st.integers(0, 20), max_size=40))
def test_overlapping_paths_are_never_held_together(events):
    async def play():
        locks, claims = PathLocks(), []
        for event in events:
            if isinstance(event, set):
                claims.append(locks.claim(event))
            elif claims:
                locks.release(claims.pop(event % len(claims)))
            for index, claim in enumerate(claims):
                assert not (claim.granted.done() and any(map(claim.overlaps, claims[:index])))
        while claims:
            assert claims[0].granted.done()
            locks.release(claims.pop(0))
        assert locks.claim({"/p/a"}).granted.done() and locks.claim({"/p/ab"}).granted.done()

    asyncio.run(play())


def test_restarts_are_immediate_then_back_off():
    backoff, delays = Backoff(), []
    for _ in range(10):
        backoff.failed(100, 0)
        delays.append(backoff.delay(100))
    assert delays == pytest.approx([0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10])
    backoff.failed(100, 1)
    assert backoff.delay(100) == pytest.approx(7.5)
    backoff.succeeded()
    backoff.failed(100, 0)
    assert backoff.delay(100) == 0


MESSAGES = [
    wire.Hello(1),
    wire.Chunk(1, b"\xff"),
    wire.Done(2, Outcome("é", notes=("n",), facts={"k": ["v"]}), {"a": "b"}),
]


def test_messages_survive_the_wire():
    assert wire.decode_to_daemon(wire.encode(MESSAGES)) == MESSAGES
    with pytest.raises(WireError):
        wire.decode_to_daemon(msgspec.msgpack.encode([["Cancel", 1]]))


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), st.binary(max_size=5)), min_size=1, max_size=4))
def test_a_damaged_frame_gives_messages_or_a_wire_error(damage):
    frame = bytearray(wire.encode(MESSAGES))
    for position, length, replacement in damage:
        position %= len(frame) + 1
        frame[position : position + length] = replacement
    try:
        messages = wire.decode_to_daemon(bytes(frame))
    except WireError:
        return
    assert wire.encode(wire.decode_to_daemon(wire.encode(messages))) == wire.encode(messages)
