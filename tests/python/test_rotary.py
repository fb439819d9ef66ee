import pytest
import torch
from torch.nn import functional

import reference
import tilewright


def inputs(m, pairs=32, dtype=torch.bfloat16, table_dtype=None):
    tables = [m.randn(50, 1, pairs, dtype=table_dtype or dtype) for _ in range(2)]
    return [m.randn(2, 37, 4, 64, dtype=dtype), m.randn(2, 37, 2, 64, dtype=dtype), *tables]


def q_alone_with_flat_tables(m):
    q, _, cos, sin = inputs(m)
    return [q, None, cos[:, 0], sin[:, 0]], {}


CASES = {
    "plain": lambda m: (inputs(m), {}),
    "fp32": lambda m: (inputs(m, dtype=torch.float32), {}),
    "partial": lambda m: (inputs(m, pairs=8, dtype=torch.float16), {}),
    "as_flux": lambda m: (inputs(m, table_dtype=torch.float32), {"interleaved": True}),
    "positions": lambda m: (
        inputs(m),
        {"position_ids": torch.randint(50, (2, 37), device=m.device)},
    ),
    "q_alone": q_alone_with_flat_tables,
}


def assert_same_bits(outputs, expected):
    torch.testing.assert_close([x for x in outputs if x is not None], expected, rtol=0, atol=0)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_has_the_bits_of_eager_pytorch(machine, case, in_place):
    tensors, options = CASES[case](machine)
    expected = reference.rotary(*tensors, **options)
    outputs = tilewright.rotary(*tensors, **options, in_place=in_place)
    assert_same_bits(outputs, expected)
    assert (outputs[0] is tensors[0]) == in_place
    assert machine.launches("rotary") == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_compiles_to_one_graph(machine, in_place):
    tensors = inputs(machine)
    expected = reference.rotary(*tensors)
    compiled = torch.compile(tilewright.rotary, fullgraph=True, backend=machine.backend)
    assert_same_bits(compiled(*tensors, in_place=in_place), expected)
    assert torch.equal(tensors[0], expected[0]) == in_place


@pytest.mark.parametrize("op", ["rotary", "rotary_in_place"])
@pytest.mark.parametrize("case", ["plain", "q_alone"])
def test_passes_opcheck(machine, op, case):
    tensors, options = CASES[case](machine)
    results = torch.library.opcheck(getattr(torch.ops.tilewright, op).default, tensors, options)
    assert set(results.values()) == {"SUCCESS"}


def eager_norm(x, weight, norm="rms", bias=None, rounds_twice=False, weight_offset=0):
    rows = x.flatten(2) if weight.numel() > x.size(3) else x
    normalise = functional.layer_norm if norm == "layer" else functional.rms_norm
    y = normalise(rows.float(), weight.shape, eps=1e-6)
    y = (y.to(x.dtype) if rounds_twice else y) * (weight.float() + weight_offset)
    return (y if bias is None else y + bias).to(x.dtype).view(x.shape)


def assert_rounds_alike(outputs, expected):
    for out, wanted in zip(outputs, expected, strict=True):
        assert reference.relative_error(out, wanted) < 1e-3
        assert (out != wanted).float().mean() < 0.01


@pytest.mark.parametrize("across_heads", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"norm": "layer"}, {"rounds_twice": True}, {"weight_offset": 1}], ids=str
)
def test_a_norm_rounds_where_eager_code_does(machine, options, across_heads):
    q, k, cos, sin = inputs(machine)
    weights = [machine.randn(64 * heads**across_heads) for heads in (4, 2)]
    biases = [machine.randn(len(each)) if "norm" in options else None for each in weights]
    normed = [
        eager_norm(x, w, bias=b, **options) for x, w, b in zip((q, k), weights, biases, strict=True)
    ]
    named = dict(zip(("q_norm", "k_norm", "q_bias", "k_bias"), weights + biases, strict=True))
    assert_rounds_alike(tilewright.rotary(q, k, None, None, **named, **options), normed)
    outputs = tilewright.rotary(q, k, cos, sin, **named, **options, in_place=True)
    assert_rounds_alike(outputs, reference.rotary(*normed, cos, sin))
    assert machine.launches("rotary") == 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_fused_buffer_goes_into_a_slice_of_a_joint_one(machine, is_compiled):
    q, k, _ = machine.randn(2, 37, 3, 4, 64).unbind(2)
    cos, sin = machine.randn(2, 2, 37, 1, 64)
    weight = machine.randn(64)

    def joined():
        joint = q.new_zeros(2, 2, 50, 4, 64)
        out = joint[0, :, 13:], joint[1, :, 13:]
        tilewright.rotary(q, k, cos, sin, wide_tables=True, q_norm=weight, k_norm=weight, out=out)
        return joint

    joint = torch.compile(
        joined, fullgraph=True, backend=machine.backend, disable=not is_compiled
    )()
    normed = eager_norm(q, weight), eager_norm(k, weight)
    assert_rounds_alike(joint[:, :, 13:], reference.rotary(*normed, cos, sin, wide_tables=True))
    assert not joint[:, :, :13].any()


def test_a_complex_table_is_a_cos_and_a_sin(machine):
    q, k, cos, sin = inputs(machine, table_dtype=torch.float32)
    outputs = tilewright.rotary(q, k, torch.complex(cos, -sin).conj(), None, interleaved=True)
    assert_same_bits(outputs, reference.rotary(q, k, cos, sin, interleaved=True))


def test_never_loses_a_gradient(machine):
    q, k, cos, sin = inputs(machine)
    with pytest.raises(RuntimeError, match="sin requires a gradient"):
        tilewright.rotary(q, k, cos, sin.requires_grad_())


def test_autograd_notices_a_turn_in_place(machine):
    q, *rest = inputs(machine)
    loss = (machine.randn(64).requires_grad_() * q).sum()
    tilewright.rotary(q, *rest, in_place=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "q must be on a CUDA device"),
        ({"k": torch.zeros(8, 2, 64)}, "k must have the 4 dimensions"),
        ({"q": torch.zeros(1, 8, 2, 64).int()}, "q must be bf16, fp16 or fp32, not int32"),
        ({"sin": None}, "give both cos and sin"),
        ({"q_norm": torch.ones(64)}, "give k_norm exactly if"),
        ({"norm": "batch"}, "norm must be"),
        ({"q_bias": torch.ones(64)}, "a bias needs"),
        ({"out": (torch.ones(1),)}, "out must be a pair"),
        ({"sin": torch.zeros(32)}, "sin must have the 3 dimensions"),
        ({"cos": torch.zeros(8, 64)}, "cos must have a column for each pair .* 32, not 64"),
    ],
)
def test_bad_input_is_named(changes, message):
    turned, table = torch.zeros(1, 8, 2, 64), torch.zeros(8, 1, 32)
    with pytest.raises(ValueError, match=message):
        tilewright.rotary(**{"q": turned, "k": turned, "cos": table, "sin": table, **changes})
