"""The steps that random graphs are made of. Each takes a GraphMaker and adds a few nodes."""

import numpy as np
from graph_maker import GraphMaker, UnfitError
from onnx import helper

STEPS = []


def step(function):
    STEPS.append(function)
    return function


def need(condition):
    if not condition:
        raise UnfitError


def any_axis(g, name):
    rank = g.values[name].ndim
    need(rank > 0)
    return g.between(-rank, rank - 1)


@step
def arithmetic(g):
    x = g.pick()
    op = g.one_of(["Add", "Sub", "Mul", "Min", "Max"])
    floating = g.values[x].dtype.kind == "f"
    need(op != "Mul" or x in g.exact or np.all(np.isfinite(g.values[x])))
    other = g.beside(x, tame=x not in g.exact) if g.chance(0.8) else x
    g.node(op, [x, other][:: g.one_of([1, -1])], exact=not floating or op in ("Min", "Max"))


@step
def nearly_nothing(g):
    x = g.pick(g.floats)
    op, value = g.one_of(
        [
            ("Mul", 1),
            ("Div", 1),
            ("Add", 0),
            ("Sub", 0),
            ("Mul", 0),
            ("Pow", 1),
            ("Pow", 2),
            ("Mul", -1),
        ]
    )
    g.node(op, [x, g.number(value)], exact=op != "Pow")


@step
def function(g):
    op = g.one_of(
        ["Tanh", "Sigmoid", "Relu", "Abs", "Neg", "Softsign", "Elu", "LeakyRelu", "Atan", "Erf"]
    )
    g.node(op, [g.pick(g.floats, tame=op == "Softsign")], exact=op in ("Relu", "Abs", "Neg"))


@step
def rounding(g):
    g.node(g.one_of(["Round", "Floor", "Ceil"]), [g.pick(g.floats, exact=True)], exact=True)


@step
def lossy_cast(g):
    x = g.pick(exact=True, tame=True)
    through = g.one_of([np.int32, np.int64, np.bool_, np.float16, np.int8])
    for dtype in [through, g.values[x].dtype]:
        x = g.node("Cast", [x], exact=True, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    del g.usable[-2]


@step
def choice(g):
    x = g.pick(exact=True)
    condition = g.node(g.one_of(["Less", "Greater", "Equal"]), [x, g.beside(x)], exact=True)
    g.usable.pop()
    g.node("Where", [condition, x, g.beside(x)], exact=True)


@step
def integer_division(g):
    x = g.pick(np.int64)
    g.node(
        g.one_of(["Div", "Mod"]), [x, g.constant(g.one_of([-7, -2, -1, 1, 3, 2**40]))], exact=True
    )


@step
def transposes(g):
    x = g.pick()
    need(g.values[x].ndim > 0)
    for _ in range(g.between(1, 2)):
        x = g.node(
            "Transpose", [x], exact=True, perm=g.random.permutation(g.values[x].ndim).tolist()
        )


@step
def reshapes(g):
    x = g.pick()
    need(g.values[x].size > 0)
    sizes = g.random.permutation([*g.values[x].shape, 1]).tolist()
    g.node("Reshape", [x, g.constant([*sizes[: g.between(0, len(sizes) - 1)], -1])], exact=True)


@step
def slicing(g):
    x = g.pick()
    axis, stride = any_axis(g, x), g.one_of([1, 1, 2, -1, -3])
    size = g.values[x].shape[axis]
    start = g.between(-size, size + 1)
    end = g.one_of([g.between(-size - 2, size + 2), 2**62 if stride > 0 else -(2**62)])
    g.node("Slice", [x, *(g.constant([each]) for each in (start, end, axis, stride))], exact=True)


@step
def joining(g):
    x = g.pick()
    axis = any_axis(g, x)
    shape = list(g.values[x].shape)
    shape[axis] = g.between(0, 3)
    parts = [x, g.fresh(shape, g.values[x].dtype), x][: g.between(1, 3)]
    g.node("Concat", parts, exact=True, axis=axis)


@step
def padding(g):
    x = g.pick()
    need(g.values[x].ndim > 0 and g.values[x].size > 0)
    amounts = [g.one_of([0, 0, 1, 3]) for _ in range(2 * g.values[x].ndim)]
    g.node(
        "Pad", [x, g.constant(amounts)], exact=True, mode=g.one_of(["constant", "edge", "reflect"])
    )


@step
def gathering(g):
    x = g.pick()
    axis = any_axis(g, x)
    size = g.values[x].shape[axis]
    need(g.values[x].size > 0)
    indices = g.random.integers(-size, size, [g.between(1, 3) for _ in range(g.between(0, 2))])
    g.node("Gather", [x, g.constant(indices)], exact=True, axis=axis)


@step
def reduction(g):
    op = g.one_of(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2"])
    x = (
        g.pick(g.floats)
        if op in ("ReduceMean", "ReduceL2")
        else g.pick(g.one_of([g.floats, np.int64]))
    )
    need(g.values[x].size > 0 or op == "ReduceSum")
    exact = op in ("ReduceMax", "ReduceMin") or g.values[x].dtype.kind != "f"
    g.with_axes(
        op, x, [any_axis(g, x)], 13 if op == "ReduceSum" else 18, exact, keepdims=g.between(0, 1)
    )


@step
def ties(g):
    x = g.pick(g.one_of([g.floats, np.int64]), exact=True, tame=True)
    axis = any_axis(g, x)
    need(g.values[x].size > 0)
    if g.chance(0.5):
        g.node(g.one_of(["ArgMax", "ArgMin"]), [x], exact=True, axis=axis)
    else:
        count = g.constant([g.between(1, g.values[x].shape[axis])])
        g.node("TopK", [x, count], exact=True, outputs=2, axis=axis, largest=g.between(0, 1))


@step
def softmax(g):
    x = g.pick(g.floats, tame=True)
    array, axis = g.values[x], any_axis(g, x)
    need(array.size > 0)
    axes = (axis,) if g.opset >= 13 else tuple(range(axis % array.ndim, array.ndim))
    terms = np.exp(array - array.max(axes, keepdims=True))
    g.node("Softmax", [x], expect=terms / terms.sum(axes, keepdims=True), axis=axis)


def epilogue(g, y):
    for _ in range(g.between(0, 3)):
        op = g.one_of(["Add", "Add", "Mul", "Sub", "Relu", "Tanh"])
        need(np.all(np.abs(g.values[y]) < 100))
        y = g.node(
            op, [y] if op in ("Relu", "Tanh") else [y, g.beside(y, True)][:: g.one_of([1, -1])]
        )


@step
def product(g):
    x = g.pick(g.floats, tame=True)
    need(g.values[x].ndim > 0)
    shape = [g.values[x].shape[-1], *g.shape(g.one_of([0, 1, 1, 1]))]
    for _ in range(g.between(1, 2)):
        epilogue(g, g.node("MatMul", [x, g.weight(shape)]))


@step
def written_out_norm(g):
    x = g.pick(g.floats, exact=True, tame=True)
    need(g.values[x].ndim > 0 and g.values[x].shape[-1] in (2, 4, 8) and g.values[x].size > 0)
    if g.chance(0.3):
        x = g.node("Add", [x, g.number(4096)])
        g.usable.pop()

    def mean(name):
        return g.with_axes("ReduceMean", name, [-1], 18, keepdims=1)

    centred = g.node("Sub", [x, mean(x)])
    variance = mean(g.node("Pow", [centred, g.number(g.one_of([2, 2, 2, 4]))]))
    epilogue(
        g, g.node("Div", [centred, g.node("Sqrt", [g.node("Add", [variance, g.number(0.25)])])])
    )


@step
def written_out_gelu(g):
    x = g.pick(g.floats, tame=True)
    inner = g.node("Erf", [g.node("Div", [x, g.number(g.one_of([2**0.5] * 3 + [1.5]))])])
    gated = g.node("Mul", [x, g.node("Add", [inner, g.number(g.one_of([1, 1, 1, 2]))])])
    g.node("Mul", [gated, g.number(g.one_of([0.5, 0.5, 0.5, 1]))])


@step
def written_out_attention(g):
    q = g.pick(g.floats, rank=g.between(2, 4), exact=True, tame=True)
    *batch, _, depth = g.values[q].shape
    need(g.values[q].size > 0 and g.opset >= 13)
    keys, batch = g.between(1, 9), [size if g.chance(0.8) else 1 for size in batch]
    scores = g.node(
        "Mul", [g.node("MatMul", [q, g.weight([*batch, depth, keys])]), g.number(0.125)]
    )
    if g.chance(0.6):
        scores = g.node("Add", [scores, g.beside(scores, True)])
    weights = g.node("Softmax", [scores], axis=g.one_of([-1, -1, -1, -2]))
    g.node("MatMul", [weights, g.weight([*batch, keys, g.between(1, 5)])])


def image_and_window(g):
    count = g.one_of([1, 2, 2, 2, 3])
    x = g.pick(g.floats, rank=2 + count, tame=True)
    need(0 < g.values[x].size < 1500)
    sizes = [g.between(1, min(3, size)) for size in g.values[x].shape[2:]]
    window = {
        "strides": [g.between(1, 2) for _ in sizes],
        "pads": [g.between(0, size - 1) for size in sizes * 2],
    }
    return x, sizes, window


@step
def convolution(g):
    x, sizes, window = image_and_window(g)
    channels = g.values[x].shape[1]
    groups = g.one_of([1, 1, channels])
    outputs = groups * g.between(1, 3)
    bias = [g.weight([outputs])] if g.chance(0.5) else []
    epilogue(
        g,
        g.node(
            "Conv",
            [x, g.weight([outputs, channels // groups, *sizes]), *bias],
            group=groups,
            **window,
        ),
    )


@step
def transposed_convolution(g):
    x, sizes, window = image_and_window(g)
    need(g.values[x].size < 200)
    filters = g.weight([g.values[x].shape[1], g.between(1, 3), *sizes])
    g.node("ConvTranspose", [x, filters], dilations=[g.between(1, 2) for _ in sizes], **window)


@step
def pooling(g):
    x, sizes, window = image_and_window(g)
    need(g.values[x].size < 400)
    g.node("AveragePool", [x], kernel_shape=sizes, count_include_pad=g.between(0, 1), **window)


@step
def resizing(g):
    x = g.pick(g.floats, rank=g.between(3, 4), tame=True)
    need(0 < g.values[x].size < 400 and g.opset >= 13)
    sizes = [*g.values[x].shape[:2], *(g.between(2, 9) for _ in g.values[x].shape[2:])]
    g.tolerance = 2e-4  # The reference works out its cubic weights in f32.
    mapping = g.one_of(["half_pixel", "align_corners", "asymmetric"])
    g.node(
        "Resize",
        [x, "", "", g.constant(sizes)],
        mode=g.one_of(["linear", "cubic"]),
        coordinate_transformation_mode=mapping,
    )


@step
def shape_from_data(g):
    x = g.pick(exact=True)
    need(g.values[x].ndim > 0)
    g.node("NonZero", [x], exact=True)


@step
def last_windows(g):
    """A maximum along one axis, whose last window may start in the padding or reach past it."""
    x = g.pick(g.floats, rank=3)
    array, size, stride = g.values[x], g.between(1, 3), g.between(1, 3)
    before, after, ceil = g.between(0, size - 1), g.between(0, size - 1), g.between(0, 1)
    length = array.shape[2]
    need(length >= size and array.size > 0)
    starts = range(-before, length + after - size + (stride if ceil else 1), stride)
    maxima = [array[..., max(at, 0) : at + size].max(2) for at in starts if at < length]
    window = {"kernel_shape": [size], "strides": [stride], "pads": [before, after]}
    g.node("MaxPool", [x], exact=True, expect=np.stack(maxima, 2), ceil_mode=ceil, **window)


@step
def folded_statistics(g):
    x, sizes, window = image_and_window(g)
    channels = g.between(1, 4)
    y = g.node("Conv", [x, g.weight([channels, g.values[x].shape[1], *sizes])], **window)
    variance = g.constant(g.random.integers(0, 9, channels), g.floats)
    lists = [g.weight([channels]) for _ in range(3)] + [variance]
    scale, bias, mean, spread = (g.values[each].reshape(-1, *[1] * len(sizes)) for each in lists)
    expected = (g.values[y] - mean) / np.sqrt(spread + 0.25) * scale + bias
    epilogue(
        g, g.node("BatchNormalization", [y, *lists], expect=expected.astype(g.floats), epsilon=0.25)
    )


@step
def large_statistics(g):
    need(g.opset >= 17 and not g.half)
    shape = [*g.shape(g.between(0, 2)), g.between(2, 40)]
    small = g.array(shape, g.floats, True)
    x = g.define(small + g.floats(g.one_of([1e3, 1e5, -1e6])), g.feeds)
    centred = small - small.mean(-1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 0.25)
    g.node(
        "LayerNormalization",
        [x, g.constant(np.ones(shape[-1]), g.floats)],
        expect=expected,
        epsilon=0.25,
    )


@step
def past_the_range_of_f16(g):
    """Values that are large only on their way: in a norm, or in scores that are masked twice."""
    x = g.pick(g.floats, exact=True, tame=True)
    need(g.values[x].ndim > 0 and g.values[x].size > 0 and g.opset >= 13)
    usable = len(g.usable)
    if g.chance(0.5):
        x = g.node("Mul", [x, g.number(g.one_of([256, 32768]))])
        total = g.with_axes("ReduceSum", g.node("Mul", [x, x]), [-1], 13)
        g.node("Div", [x, g.node("Sqrt", [g.node("Add", [total, g.number(1)])])])
    else:
        for _ in range(2):
            mask = np.where(g.random.random(g.values[x].shape) < 0.7, -65504, 0)
            x = g.node("Add", [x, g.constant(mask, g.floats)])
        g.node("Softmax", [x])
    del g.usable[usable:-1]


@step
def zero_regions(g):
    """A layer that is wide enough for Winograd's algorithm, over an image that is partly blank."""
    height, width = g.between(7, 20), g.between(7, 20)
    image = g.random.uniform(0.5, 2, (1, 16, height, width))
    for _ in range(g.between(1, 3)):
        top, left = g.between(0, height - 1), g.between(0, width - 1)
        image[..., top : top + g.between(3, 9), left : left + g.between(3, 9)] = 0
    counts = g.chance(0.4)
    filters = g.random.uniform(-0.2, 1, (16, 16, 3, 3))
    if counts:
        image, filters = image > 0, filters > 0
    inputs = [g.define(image.astype(g.floats), g.feeds), g.constant(filters, g.floats)]
    y = g.node("Conv", inputs, exact=counts, pads=[g.between(0, 1)] * 4)
    g.usable.pop()
    g.node("Floor" if counts else "Sign", [y])


@step
def general_product(g):
    x = g.pick(g.floats, rank=2, tame=True)
    first, second, columns = g.between(0, 1), g.between(0, 1), g.shape(1)[0]
    depth = g.values[x].shape[1 - first]
    bias = [g.weight(g.one_of([[columns], [1], [g.values[x].shape[first], 1]]))][: g.between(0, 1)]
    weights = g.weight([columns, depth] if second else [depth, columns])
    factors = {"alpha": g.one_of([1.0, 0.5]), "beta": g.one_of([1.0, 0.0, 2.0])}
    epilogue(g, g.node("Gemm", [x, weights, *bias], transA=first, transB=second, **factors))


@step
def clipping(g):
    x = g.pick(g.one_of([g.floats, np.int64]))
    bounds = [
        g.constant(g.between(-2, 2), g.values[x].dtype) if g.chance(0.7) else "" for _ in "ab"
    ]
    need(any(bounds))
    g.node("Clip", [x, *bounds], exact=True)


@step
def spreading(g):
    x = g.pick()
    shape = g.values[x].shape
    if g.chance(0.5):
        sizes = [g.between(0, 3) if size == 1 else g.one_of([1, size]) for size in (1, *shape)]
        g.node("Expand", [x, g.constant(sizes[g.between(0, 1) :])], exact=True)
    else:
        need(shape)
        g.node("Tile", [x, g.constant([g.between(0, 2) for _ in shape])], exact=True)


@step
def running_sums(g):
    x = g.pick(g.one_of([g.floats, np.int64]), tame=g.chance(0.7))
    ways = {"exclusive": g.between(0, 1), "reverse": g.between(0, 1)}
    g.node("CumSum", [x, g.constant(any_axis(g, x))], **ways)


@step
def nearest_ties(g):
    x = g.pick(g.floats, rank=g.between(1, 4))
    need(0 < g.values[x].size < 400 and g.opset >= 13)
    array = g.values[x]
    length, size = array.shape[-1], g.between(1, 12)
    # In whole numbers: twice the source's position, times the new size.
    doubled = (2 * np.arange(size) + 1) * length - size
    mode, places = g.one_of(
        [
            ("floor", doubled // (2 * size)),
            ("ceil", -(-doubled // (2 * size))),
            ("round_prefer_ceil", (doubled + size) // (2 * size)),
            ("round_prefer_floor", -((size - doubled) // (2 * size))),
        ]
    )
    inputs = [x, "", "", g.constant([*array.shape[:-1], size])]
    g.node(
        "Resize",
        inputs,
        exact=True,
        expect=array[..., places.clip(0, length - 1)],
        nearest_mode=mode,
    )


@step
def branches(g):
    x = g.pick(g.one_of([g.floats, np.int64]))
    array, taken = g.values[x], g.chance(0.5)
    condition = g.define(np.asarray(taken), g.one_of([g.feeds, g.constants]))

    def branch(op):
        name = f"{op}{len(g.nodes)}"
        return helper.make_graph(
            [helper.make_node(op, [x], [name])],
            name,
            [],
            [helper.make_empty_tensor_value_info(name)],
        )

    g.node(
        "If",
        [condition],
        expect=-array if taken else array.T,
        then_branch=branch("Neg"),
        else_branch=branch("Transpose"),
    )


def make_graph(seed):
    maker = GraphMaker(seed)
    for _ in range(maker.between(1, 7)):
        maker.attempt(maker.one_of(STEPS))
    return maker
