"""Sequences, optionals and strings, as PyTorch's exporter writes them and as inputs and outputs."""

import headrace
import numpy as np
import pytest
from text_models import build, check, f32, i64, launches, load, normal

RAGGED = [normal(2, 3), normal(0), normal(), normal(4, 1, 2)]


@pytest.mark.parametrize("tensors", [RAGGED, RAGGED[:1], []])
def test_a_sequence_goes_in_and_comes_out(tensors):
    model = build("""g (seq(float[]) s, float[?] x) => (seq(float[]) t, int64 n) {
        t = SequenceInsert(s, x)
        n = SequenceLength(t)
    }""")
    check(model, {"s": tensors, "x": normal(5)}, [*tensors, normal(5)], len(tensors) + 1)


@pytest.mark.parametrize("place", [0, 2, -1, -4])
def test_a_position_may_come_with_the_run(place):
    model = build("""g (seq(float[]) s, int64 p) => (y, less, more) {
        y = SequenceAt(s, p)
        less = SequenceErase(s, p)
        more = SequenceInsert(s, y, p)
    }""")
    less, more = list(RAGGED), list(RAGGED)
    more.insert(place, less.pop(place))
    check(model, {"s": RAGGED, "p": np.array(place)}, RAGGED[place], less, more)


@pytest.mark.parametrize("op", ["SequenceAt", "SequenceErase"])
@pytest.mark.parametrize("place", [4, -5, 2**62])
def test_a_position_outside_the_sequence_is_an_error(op, place):
    model = build(f"g (seq(float[]) s, int64 p) => (y) {{ y = {op}(s, p) }}")
    with pytest.raises(headrace.InvalidArgumentError, match=op):
        load(model).run(None, {"s": RAGGED, "p": np.array(place)})


def test_a_split_that_is_read_at_fixed_places_costs_no_launch():
    text = """g (float[2, 12] x) => (float[2, 4] y) {
        parts = SplitToSequence<axis = 1>(x, width)
        a = SequenceAt(parts, first)
        b = SequenceAt(parts, last)
        y = Add(a, b)
    }"""
    model, x = build(text, width=4, first=0, last=-1), normal(2, 12)
    check(model, {"x": x}, x[:, :4] + x[:, 8:])
    assert len(launches(model)) == 1


@pytest.mark.parametrize("length", [1, 7, 8])
def test_the_number_of_parts_may_depend_on_the_input(length):
    text = """g (float[2, n] x) => (seq(float[]) parts, seq(float[]) columns, float[] y) {
        parts = SplitToSequence<axis = -1>(x, width)
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(columns)
    }"""
    x = normal(2, length)
    parts = [x[:, start : start + 4] for start in range(0, length, 4)]
    check(build(text, width=4), {"x": x}, parts, list(x.T), x.T)


def test_unbind_is_a_length_of_one_without_its_axis():
    text = "g (float[3, 2] x) => (seq(float[]) s) { s = SplitToSequence<keepdims = 0>(x, one) }"
    check(build(text, one=1), {"x": normal(3, 2)}, list(normal(3, 2)))


@pytest.mark.parametrize("steps", [1, 5, 300])
def test_a_loop_appends_tensors_of_growing_size(steps):
    text = """g (int64 n) => (seq(int64[]) all, int64[] joined) {
        none = SequenceEmpty<dtype = 7>()
        all = Loop(n, go, none) <body = f(int64 i, bool c, seq(int64[]) s) => (bool d, t) {
            d = Identity(c)
            r = Range(zero, i, one)
            t = SequenceInsert(s, r)
        }>
        joined = ConcatFromSequence<axis = 0>(all)
    }"""
    ranges = [np.arange(step) for step in range(steps)]
    model = build(text, zero=0, one=1, go=True)
    check(model, {"n": np.array(steps)}, ranges, np.concatenate(ranges))


def test_a_loop_reads_what_it_has_appended():
    text = """g (int64 n, float[2] x) => (float[?, 2] y) {
        start = SequenceConstruct(x, x)
        all = Loop(n, go, start) <body = f(int64 i, bool c, seq(float[]) s) => (bool d, t) {
            d = Identity(c)
            a = SequenceAt(s, i)
            b = SequenceAt(s, last)
            sum = Add(a, b)
            t = SequenceInsert(s, sum)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }"""
    x = np.array([1, -2], f32)
    expected = np.outer([1, 1, 2, 3, 5, 8], x)
    check(build(text, last=-1, go=True), {"n": np.array(4), "x": x}, expected)


@pytest.mark.parametrize("condition", [True, False])
def test_branches_give_sequences_of_different_lengths(condition):
    text = """g (bool c, float[2] x) => (seq(float[]) s) {
        s = If(c) <
            then_branch = a() => (seq(float[]) t) { t = SequenceConstruct(x, x) },
            else_branch = b() => (seq(float[]) e) { e = SequenceEmpty() }>
    }"""
    x = normal(2)
    check(build(text), {"c": np.array(condition), "x": x}, [x, x] if condition else [])


@pytest.mark.parametrize("given", [{"bias": normal(3, seed=1)}, {"bias": None}, {}])
def test_an_optional_input_may_be_none_or_left_out(given):
    text = """g (float[3] x, optional(float[3]) bias) => (float[3] y, optional(float[3]) same) {
        has = OptionalHasElement(bias)
        y = If(has) <
            then_branch = a() => (float[3] t) { b = OptionalGetElement(bias)  t = Add(x, b) },
            else_branch = b() => (float[3] e) { e = Identity(x) }>
        same = Identity(bias)
    }"""
    x, bias = normal(3), given.get("bias")
    check(build(text, 18), {"x": x, **given}, x if bias is None else x + bias, bias)


def test_reading_an_empty_optional_is_an_error():
    model = build("g (optional(float[3]) x) => (float[3] y) { y = OptionalGetElement(x) }", 18)
    with pytest.raises(headrace.InvalidArgumentError, match="empty"):
        load(model).run(None, {})


@pytest.mark.parametrize("dtype", [object, str])
def test_strings_are_moved_and_compared_and_stay_as_they_came(dtype):
    text = """g (string[n] a, string[n] b) => (string[] both, bool[n] same, string[n] chosen) {
        both = Concat<axis = 0>(a, b)
        same = Equal(a, b)
        other = Constant<value = string {"other"}>()
        chosen = Where(same, a, other)
    }"""
    a, b = ["東京", "", "other", "a\nb"], ["東京", " ", "other", "=1+1"]
    feeds = {"a": np.array(a, dtype), "b": np.array(b, dtype)}
    same = [True, False, True, False]
    check(build(text, 19), feeds, a + b, same, ["東京", "other", "other", "other"])


def test_an_integer_becomes_the_string_that_spells_it():
    text = """g (int64[n] x, string[n] s) => (string[n] y, bool[n] same) {
        y = Cast<to = 8>(x)
        same = Equal(y, s)
    }"""
    model, x = build(text, 19), np.array([0, -12, 7, 7, 2**62 - 1])
    s = np.array(["-0", "-12", "07", "7 ", str(2**62 - 1)], object)
    check(model, {"x": x, "s": s}, [str(each) for each in x], [False, True, False, False, True])
    with pytest.raises(headrace.InvalidArgumentError, match="over 62 bits"):
        load(model).run(None, {"x": x + 1, "s": s})


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"s": normal(2), "t": ["a"]}, r'input "s": expected a list for seq\(tensor\(float\)\)'),
        ({"s": [np.ones(2, i64)], "t": ["a"]}, "sequence of float, got one with int64"),
        ({"s": [], "t": normal(1)}, r'input "t": expected tensor\(string\), got tensor\(float\)'),
        ({"s": []}, 'input "t" is not fed'),
    ],
)
def test_a_wrong_feed_is_named(feeds, message):
    model = build("""g (seq(float[]) s, string[1] t) => (int64 n, string[1] u) {
        n = SequenceLength(s)
        u = Identity(t)
    }""")
    with pytest.raises(headrace.InvalidArgumentError, match=message):
        load(model).run(None, feeds)


@pytest.mark.parametrize("declared", ["seq(float[])", "string[2]", "optional(float[2])"])
def test_arithmetic_refuses_what_is_no_tensor_of_numbers(declared):
    with pytest.raises(headrace.Error, match="Neg"):
        load(build(f"g ({declared} x) => (y) {{ y = Neg(x) }}", 18))
