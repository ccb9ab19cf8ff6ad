"""Where steps are cut. The right answers hold by construction."""

import random

import numpy as np
import pytest

from irscope.analysis.run import RunFacts
from irscope.analysis.step.intervals import Union, added_time
from tests.analysis.step.simulating import MS, US, Machine, train


def steps_of(machine, sees_host=True):
    return RunFacts(machine.trace(sees_host)).steps.main


def found(machine, sees_host=True):
    steps = steps_of(machine, sees_host)
    return steps and (steps.source, steps.count, round(steps.launches))


@pytest.mark.parametrize("seed", range(20))
def test_a_union_covers_what_counting_each_moment_finds(seed):
    dice = random.Random(seed)
    start = np.array([dice.randrange(1, 100) for _ in range(dice.randrange(12))], np.int64)
    end = start + np.array([dice.randrange(20) for _ in start], np.int64)
    moments = {moment for pair in zip(start, end) for moment in range(*pair)}
    first = np.arange(0, 120, 7)
    within = [len(moments & set(range(one, one + 13))) for one in first]
    assert Union(start, end).within(first, first + 13).tolist() == within
    assert Union(start, end).total == added_time(start, end).sum() == len(moments)


def test_the_optimizer_ends_a_step_however_many_batches_it_accumulates():
    assert found(train()) == ("optimizer", 20, 33)
    assert found(train(accumulate=4)) == ("optimizer", 20, 129)
    assert steps_of(train()).wall_ns == pytest.approx(33 * MS, rel=0.01)


@pytest.mark.parametrize("every", [1, 5])
def test_of_two_optimizers_the_rarer_or_later_one_ends_a_step(every):
    def second(machine, step):
        if step % every == every - 1:
            machine.launch("sgd", 40, MS)
            machine.span("optimizer", 40, what="SGD 2")

    assert found(train(steps=30, after=second)) == ("optimizer", 30 // every, 33 * every + 1)


@pytest.mark.parametrize("where", ["before", "after"])
def test_marks_win_and_may_stand_at_either_end(where):
    assert found(train(**{where: lambda machine, _: machine.span("mark", 5)})) == ("marks", 20, 33)


@pytest.mark.parametrize("sees_host", [True, False])
def test_an_evaluation_between_epochs_is_no_typical_step_and_explains_the_slowest(sees_host):
    def evaluate(machine, step):
        for _ in range(5 * (step % 10 == 9)):
            machine.model(line=50)

    steps = steps_of(train(steps=30, after=evaluate), sees_host)
    assert (steps.count, steps.launches) == (30, 33)
    assert steps.wall_ns == pytest.approx(33 * MS, rel=0.01)
    assert {steps.work.trace.calls[call].caller.line for call in steps.slowest.calls} == {50, 51, 52, 53}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("prompts", "tokens"), [(1, 40), (3, 16), (30, 12)])
def test_in_decoding_the_step_is_the_token(named, prompts, tokens):
    machine = Machine()
    for _ in range(prompts):
        machine.launch("Memcpy HtoD", 2, 5 * US)
        machine.launch("mask", 3, 5 * US)
        for _ in range(tokens):
            machine.launch("embedding", 5, 3 * US)
            machine.model(layers=12, took=3 * US, named=named)
            machine.launch("ArgMaxOps", 40, 3 * US)
            machine.item(41)
    assert found(machine, named) == ("launches", prompts * tokens, 51)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("steps", [4, 30])
def test_a_layer_is_not_taken_for_a_step(named, steps):
    machine = Machine()
    for _ in range(steps):
        machine.launch("Memcpy HtoD", 2, 5 * US)
        machine.launch("Memcpy HtoD", 2, 5 * US)
        machine.model(layers=12, named=named)
        machine.launch("head", 40, MS)
    assert found(machine, named) == ("launches", steps, 51)
    assert steps_of(machine, named).edges[0] == 0


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Memcpy HtoD", "sum", ("launches", 10, 17)),
        ("init", "Memcpy DtoH", None),
        ("sum", "Memcpy DtoH", ("launches", 10, 17)),
    ],
)
def test_a_loop_may_take_less_time_than_the_weights_copies_but_not_than_other_kernels(before, after, expected):
    machine = Machine()
    machine.launch(before, 2, US if before == "sum" else 80 * MS)
    for _ in range(10):
        machine.model(took=100 * US)
        machine.launch("head", 40, 100 * US)
    machine.launch(after, 50, US if after == "sum" else 80 * MS)
    assert found(machine) == expected


def test_slow_first_steps_are_warm_up():
    steps = steps_of(train(before=lambda machine, step: machine.span("host", 5, 900 * MS * (step < 3))))
    assert (steps.count, steps.warmup, steps.slowest) == (20, 3, None)


def test_benchmarks_one_after_another_have_no_step():
    machine = Machine()
    for line in (10, 20, 30):
        for _ in range(50):
            machine.model(layers=1, line=line, named=False)
    assert found(machine) is None


def test_a_prompt_is_no_part_of_the_typical_token():
    machine = Machine()
    for token in [*range(12)] * 3:
        shape = {"grid": (1 if token else 32,)}
        for layer in range(8):
            for name in ("norm", "mm", "gelu", "add"):
                machine.launch(name, 10, 3 * US, module=f"layers.{layer}.{name}", phase="forward", **shape)
            if token and layer == 7:
                machine.launch("split", 10, 3 * US, module="layers.7.mm", phase="forward", **shape)
        machine.launch("ArgMaxOps", 40, 3 * US)
        machine.now += (20 if token == 0 else token % 2 * 20) * US  # so that a prompt takes a middling time
    trace = machine.trace()
    steps = RunFacts(trace).steps.main
    assert steps.edges[:3].tolist() == [0, 33, 67]
    assert {trace.calls[index].grid for index in steps.calls} == {(1,), None}
