"""A translated function must give what the function itself gives on whole tensors of indexes."""

import ctypes
import functools
import gc
import math
import random
import re
import sys
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

import host_variant
from _tilewright_cli import programs
from tilewright import _native
from tilewright._flex import translation
from tilewright._flex.tracing import UntranslatableError

CPU = torch.device("cpu")


def translate(score_mod=None, mask_mod=None, longest=11):
    return translation.translate(score_mod, mask_mod, CPU, longest)


def expected(score_mod, mask_mod, scores, at):
    indexes = at.T.clone().unbind()
    if score_mod is not None:
        scores = (score_mod(scores.clone(), *indexes) + torch.zeros(len(at))).float()
    if mask_mod is not None:
        scores = torch.where(torch.as_tensor(mask_mod(*indexes)), scores, -math.inf)
    return scores


def check(pairs, folder, first=0, expect=expected):
    at = host_variant.indexes(first)
    scores = 3 * torch.randn(len(at))
    translations = [translate(*pair, longest=first + 11) for pair in pairs.values()]
    results = host_variant.run(translations, scores, at, folder)
    for (name, pair), result in zip(pairs.items(), results, strict=True):
        torch.testing.assert_close(
            result, expect(*pair, scores, at), equal_nan=True, msg=lambda m, n=name: f"{n}: {m}"
        )


def everyday_functions():
    slopes = torch.exp2(-torch.arange(1.0, 4))
    document = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3], dtype=torch.int32)
    bias = torch.randn(11, 3, 7).permute(1, 2, 0).bfloat16()
    padding = torch.rand(2, 11) > 0.3
    buckets = torch.nn.Parameter(torch.randn(32, 3))
    offset, window, cap = torch.tensor(4), 3, 30.0

    def causal(b, h, i, j):
        return j <= i

    def t5(score, b, h, i, j):
        distance = (j - i).abs()
        far = 4 + (torch.log(distance.clamp(min=1).float() / 4) / math.log(3) * 4).long()
        return score + buckets[torch.where(distance < 4, distance, far) + 16 * (j > i), h]

    def in_place(score, b, h, i, j):
        step = torch.tensor(1.0)
        step += 2
        seen = j <= i
        seen &= i - j < window
        score += h
        score *= step
        return score.masked_fill(~seen, -1e4)

    return {
        "alibi": (lambda s, b, h, i, j: s + slopes[h] * (j - i), causal),
        "slopes by formula": (lambda s, b, h, i, j: s + torch.exp2(-(h + 1) * 8 / 3) * j, None),
        "documents": (None, lambda b, h, i, j: (document[i] == document[j]) & (j <= i)),
        "neighbours": (None, lambda b, h, i, j: ((i // 4 - j // 4).abs() <= 1) & (i % 4 >= j % 4)),
        "cap": (lambda s, b, h, i, j: cap * torch.tanh(s / cap), None),
        "strided bias": (lambda s, b, h, i, j: s + bias[h, i, j], None),
        "from the end": (lambda s, b, h, i, j: s + bias[-1, i - 7, -1 - j], None),
        "t5": (t5, None),
        "in place": (in_place, None),
        "decode": (None, lambda b, h, i, j: j <= i + offset),
        "combined": (None, flex.or_masks(flex.and_masks(causal, lambda b, h, i, j: padding[b, j]))),
        "nothing hidden": (None, flex.noop_mask),
        "plain numbers": (lambda *_: 1.5, lambda *_: True),
        "made inside": (lambda s, *_: torch.minimum(s, torch.tensor(0.5)) ** 2, None),
        "no limit": (None, lambda b, h, i, j: i - j < sys.maxsize),
        "rounded": (lambda s, *_: s.bfloat16().float() + s.half(), None),
        "half equal": (None, lambda b, h, i, j: bias[h, i, j].clamp(max=0.25) * 0 + 1 == 1.001),
        "gelu": (lambda s, *_: functional.gelu(s) + functional.silu(s) + s.relu(), None),
        "softplus": (lambda s, *_: functional.softplus(s) + functional.logsigmoid(s), None),
        "alpha": (lambda s, b, h, i, j: torch.rsub(torch.add(s, i, alpha=3), 2, alpha=5), None),
        "nan": (lambda s, *_: torch.where(s.sqrt().isnan(), 1, s.log().clamp(-1, 1)), None),
        "float division": (lambda s, b, h, i, j: (i - 3.5) // 1.5 + (j - 5.25) % -2, None),
        "powers": (lambda s, b, h, i, j: 2**h + (i - j) ** 3 + s.abs() ** 0.5, None),
        "wrapped in a comparison": (None, lambda b, h, i, j: (20 * j).to(torch.uint8) > -100),
        "wrapped to 32 bits": (None, lambda b, h, i, j: j.int() < 2**32 + 5),
        "wrapped in a division": (lambda s, b, h, i, j: (9 * j).to(torch.int8) // 259, None),
        "narrow": (lambda s, b, h, i, j: (50 * i).to(torch.int8) + (j - i).to(torch.uint8), None),
    }


def test_everyday_functions(tmp_path):
    with torch.no_grad():
        check(everyday_functions(), tmp_path)


def test_slopes_are_autograds(tmp_path):
    functions = {name: pair[0] for name, pair in everyday_functions().items() if pair[0]}
    functions |= {
        "detached": lambda s, *_: s * s.detach(),
        "tied": lambda s, *_: torch.maximum(s, s * 1),
        "activations": lambda s, *_: functional.elu(s) * s.sigmoid() + functional.leaky_relu(s),
        "curves": lambda s, *_: s.sin().exp() + s.atan() / (1 + s * s).rsqrt() + s.erf(),
        "bounded": lambda s, *_: functional.hardtanh(s) + s.clamp(min=0.5) ** 3 + 2 ** s.floor(),
    }
    at = host_variant.indexes()
    scores = (3 * torch.randn(len(at))).requires_grad_()
    translations = [translation.translate(each, None, CPU, 11, True) for each in functions.values()]
    slopes = host_variant.run(translations, scores.detach(), at, tmp_path, slope=True)
    for (name, function), slope in zip(functions.items(), slopes, strict=True):
        (wanted,) = torch.autograd.grad(
            (expected(function, None, scores, at) + 0 * scores).sum(), scores
        )
        torch.testing.assert_close(
            slope, wanted, equal_nan=True, rtol=1e-4, atol=1e-4, msg=lambda m, n=name: f"{n}: {m}"
        )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_attention_over_the_translated_scores_is_pytorchs_flex_attention(tmp_path):
    batch, heads, queries, keys = host_variant.SHAPE
    q = torch.randn(batch, heads, queries, 16)
    k, v = torch.randn(2, batch, heads, keys, 16)
    everyday = everyday_functions()
    pairs = [everyday[name] for name in ("alibi", "documents", "neighbours", "cap", "t5", "decode")]
    scores = (q @ k.mT / 4).flatten()
    translations = [translate(*pair) for pair in pairs]
    results = host_variant.run(translations, scores, host_variant.indexes(), tmp_path)
    for (score_mod, mask_mod), result in zip(pairs, results, strict=True):
        torch.compiler.reset()  # PyTorch 2.16 fails on a captured float once it has recompiled
        mask = mask_mod and flex.create_block_mask(mask_mod, *host_variant.SHAPE, device="cpu")
        with torch.no_grad():
            theirs = flex.flex_attention(q, k, v, score_mod, mask)
        torch.testing.assert_close(result.view(host_variant.SHAPE).softmax(-1) @ v, theirs)


def test_whole_tensors_may_be_worked_on_before_they_are_indexed(tmp_path):
    table, column = torch.randn(3, 7, 11), torch.randn(7, 1)
    pairs = {
        "chained": (lambda s, b, h, i, j: table[h][i][j], None),
        "broadcast": (lambda s, b, h, i, j: (2 * table + column).exp()[h, i, j], None),
        "permuted": (lambda s, b, h, i, j: table.permute(2, 0, 1)[j, h, i], None),
        "transposed": (lambda s, b, h, i, j: table[1].T[j, i] + table.mT[h, j, i], None),
        "sliced": (lambda s, b, h, i, j: table[:, i][..., j][None, :][0, h], None),
    }

    def one_by_one(score_mod, _, scores, at):
        return torch.stack([score_mod(None, *index) for index in at])

    check(pairs, tmp_path, expect=one_by_one)


def random_expression(dice, kind, depth):
    leaves = {
        "int": ["b", "h", "i", "j", "(i - j)", "ints[j % 11]", "small[i % 7]"],
        "float": ["s", "floats[h, j % 11]", "halves[b].float()"],
        "bool": ["flags[j % 11]", "(j <= i)"],
    }
    forms = {
        "int": [
            *("({int} + {int})", "({int} - {int})", "({int} * {int})", "(-{int})", "abs({int})"),
            *("({int} * {number})", "({number} - {int})", "({int} // {number})", "(~{int})"),
            *("({int} % {number})", "({int} // ({int} % 5 + 1))", "({int} >> 3)", "({int} << 9)"),
            *("({int} & {int})", "({int} ^ {int})", "({int} | {number})", "{bool}.long()"),
            *("torch.fmod({int}, {number})", "torch.div({int}, {number}, rounding_mode='trunc')"),
            *("torch.maximum({int}, {int})", "{int}.clamp(-4, 9)", "{int}.int().long()"),
            *("torch.where({bool}, {int}, {number})", "{int}.sign()"),
        ],
        "float": [
            *("({float} + {float})", "({float} * 0.75)", "({float} / 8)", "({int} % 100).float()"),
            *("torch.where({bool}, {float}, {float})", "torch.minimum({float}, {float})"),
            *("{float}.tanh()", "{float}.sigmoid()", "{float}.abs().sqrt()", "(1 - {float})"),
        ],
        "bool": [
            *("({int} < {int})", "({int} >= {number})", "({int} % 3 == 0)", "(~{bool})"),
            *("({bool} & {bool})", "({bool} | {bool})", "({bool} ^ {bool})", "(s > 0.5)"),
        ],
    }
    if kind == "number":
        return str(dice.choice([1, 2, 3, 128, -7, 1000, 2**24 - 1, 2**31 - 1, 2654435761, 2**40]))
    if depth == 0:
        return dice.choice(leaves[kind])
    return re.sub(
        r"{(\w+)}",
        lambda part: random_expression(dice, part[1], dice.randrange(depth // 2, depth)),
        dice.choice(forms[kind]),
    )


@pytest.mark.parametrize("first", [0, 2**24 - 11, 2**30 - 11])
def test_random_expressions(first, tmp_path):
    dice = random.Random(first)
    scope = {
        "torch": torch,
        "ints": torch.randint(-(2**40), 2**40, (11,)),
        "small": torch.randint(-9, 9, (7,)),
        "floats": torch.randn(3, 11),
        "halves": torch.randn(2).half(),
        "flags": torch.rand(11) > 0.5,
    }
    # A prime remainder shows a wrong bit anywhere in an integer.
    texts = [f"{random_expression(dice, 'int', 4)} % 9973" for _ in range(25)]
    texts += [random_expression(dice, "float", 4) for _ in range(10)]
    pairs = {text: (eval(f"lambda s, b, h, i, j: {text}", scope), None) for text in texts}
    check(pairs, tmp_path, first)


def test_an_index_outside_a_tensor_reads_its_nearest_element(tmp_path):
    table = torch.tensor([math.nan, 1, 2, 3, math.nan])[1:4]
    at = host_variant.indexes()
    far = translate(lambda s, b, h, i, j: table[(j - 5) * 2**33] + 10 * table[j - 5])
    (result,) = host_variant.run([far], torch.zeros(len(at)), at, tmp_path)
    assert result[:11].tolist() == [11, 11, 11, 21, 31, 11, 23, 33, 33, 33, 33]


def test_nvrtc_compiles_them():
    translations = [translate(*pair) for pair in everyday_functions().values()]
    source = "#define HAS_USER_VARIANT\n" + host_variant.as_one_file(translations)
    source += "using namespace tilewright_user;\n"
    source += (
        "__global__ void all(const __grid_constant__ Variant::Arguments a, float* s, int n) {\n"
    )
    for i, each in enumerate(translations):
        column = f"Function{i}::prepare_column({{n}}, n, a)"
        row = f"Function{i}::prepare({{n, n, n}}, a), {{n, n, 0, {column}}}"
        if "kChangesScores" in each.source:
            source += f"s[{i}] = Function{i}::score({{s[{i}], 1}}, {row}, a);\n"
        if "kHidesKeys" in each.source:
            source += f"s[{i}] += Function{i}::is_visible({row}, a);\n"
    nvrtc, program = ctypes.CDLL(programs.environment()["TILEWRIGHT_NVRTC"]), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), f"{source}}}".encode(), None, 0, None, None)
    options = [
        b"--std=c++20",
        b"--diag-suppress=177",
        b"-arch=compute_80",
        f"-I{host_variant.KERNELS}".encode(),
    ]
    status = nvrtc.nvrtcCompileProgram(program, 4, (ctypes.c_char_p * 4)(*options))
    log = ctypes.create_string_buffer(1 << 20)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.value.decode()) == (0, "")


def sliding(window, lengths):
    return lambda b, h, i, j: (i - j < window) & (j < lengths[b % len(lengths)])


def test_new_values_and_lengths_give_the_same_kernel():
    translations = [
        translate(None, sliding(window, torch.zeros(batch)), longest)
        for window, batch, longest in [(0, 2, 10), (1, 5, 999), (-3, 2, 10), (4096, 64, 10**6)]
    ]
    assert len({_native.add_variant(each.source) for each in translations}) == 1
    assert len({tuple(each.scalars) for each in translations}) == 4


def test_everyday_indexes_are_computed_in_32_bits():
    source = translate(None, lambda b, h, i, j: (i // 128 * 128 - j % 64).abs() < 9).source
    assert "64(" not in source.partition("struct Function")[2]


def test_work_that_does_not_depend_on_the_key_is_done_once_for_a_row():
    slopes = torch.ones(3)
    source = translate(lambda s, b, h, i, j: s + torch.exp2(-slopes[h]) * (j - i // 7)).source
    for_row, _, for_score = source.partition("struct Function")[2].partition("float score(")
    for work in ("tensors[0]", "exp2(", "/ u32(7)"):
        assert work in for_row and work not in for_score


def test_a_tensor_that_is_indexed_by_key_alone_is_read_once_for_a_key():
    ids = torch.ones(2, 11)
    source = translate(None, lambda b, h, i, j: ids[b, i] == 2 * ids[b, j + 1]).source
    assert "tensors" not in source.partition("bool is_visible(")[2]


def test_a_distance_becomes_a_float_without_a_conversion_for_each_score():
    source = translate(lambda s, b, h, i, j: s - 0.5 * (i - j).abs()).source
    assert "fabs((float((at.query - key.base)) - float(key.offset)))" in source


@pytest.fixture
def traces(monkeypatch):
    made = []
    trace = translation.trace
    monkeypatch.setattr(translation, "_kept", {})
    monkeypatch.setattr(translation, "trace", lambda *args: made.append(1) or trace(*args))
    return made


def test_a_new_closure_of_the_same_values_is_not_traced_again(traces):
    first, second = torch.zeros(2), torch.ones(2)
    translate(None, flex.and_masks(sliding(5, first)))
    assert translate(None, flex.and_masks(sliding(5, second))).tensors[0] is second
    assert len(traces) == 1
    watcher = weakref.ref(first)
    del first
    gc.collect()
    assert watcher() is None


def test_whatever_changes_between_calls_is_seen(traces, monkeypatch):
    settings, listed, named = SimpleNamespace(shift=1), [1], {"shift": 1}
    dice = random.Random(0)
    monkeypatch.setitem(globals(), "SHIFT", 1)
    functions = [
        lambda s, *_: s + settings.shift,
        lambda s, *_: s + listed[0],
        lambda s, *_: s + named["shift"],
        lambda s, *_: s + SHIFT,  # noqa: F821
        lambda s, *_: s + dice.random(),
        functools.partial(lambda shifts, s, *_: s + sum(each for each in shifts), listed),
    ]
    before = [translate(each).scalars for each in functions]
    settings.shift = listed[0] = named["shift"] = globals()["SHIFT"] = 2
    assert all(translate(each).scalars != old for each, old in zip(functions, before, strict=True))


def test_two_tensors_are_not_mistaken_for_one(traces):
    def difference(a, b):
        return lambda s, *_: a[0] - b[0]

    one, other = torch.zeros(1), torch.ones(1)
    assert len(translate(difference(one, one)).tensors) == 1
    assert len(translate(difference(one, other)).tensors) == 2


def test_the_source_holds_no_name_of_the_users():
    secret_table = torch.zeros(3)

    def secret_function(secret_score, b, secret_head, i, j):
        return secret_score + secret_table[secret_head]

    assert "secret" not in translate(secret_function).source


TABLE = torch.ones(4, 4)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda s, b, h, i, j: s + torch.lgamma(s), "`lgamma` cannot be translated"),
        (lambda s, b, h, i, j: s + TABLE[i].sum(), "`sum` cannot be translated"),
        (lambda s, b, h, i, j: s + torch.rand(()), "`rand` cannot be translated"),
        (lambda s, b, h, i, j: s.round(decimals=1), "`round` cannot be translated"),
        (lambda s, b, h, i, j: TABLE.max(0).values[i], "cannot be translated"),
        (lambda s, b, h, i, j: s if j <= i else -s, "use torch.where"),
        (lambda s, b, h, i, j: s + [1, 2, 3][h], "a tensor in place of a list"),
        (lambda s, b, h, i, j: s + TABLE.tolist()[0][0], "tolist"),
        (lambda s, b, h, i, j: s + TABLE[0, 0].item(), "item"),
        (lambda s, b, h, i, j: s + TABLE[1:][i, j], "the index slice"),
        (lambda s, b, h, i, j: s + TABLE[0, 0].add_(s), "changes a tensor that others can see"),
        (lambda s, b, h, i, j: (TABLE.zero_(), s)[1], "changes a tensor that others can see"),
        (lambda s, b, h, i, j: sum(s for _ in range(10**9)), "over 1000 operations"),
        (lambda s, b, h, i, j: sum(s * n for n in range(130)), "over 64 numbers"),
    ],
)
def test_what_cannot_be_translated_is_named_with_its_line(function, reason):
    with pytest.raises(UntranslatableError) as raised:
        translate(function)
    message = str(raised.value)
    assert message.startswith("score_mod: ") and reason in message
    assert message.endswith(f"at {__file__}:{function.__code__.co_firstlineno}")
    assert TABLE.eq(1).all()


@pytest.mark.parametrize(
    ("mask_mod", "reason"),
    [
        (lambda b, h, i, j: i - j, "must return one bool"),
        (lambda b, h, i, j: TABLE[i] > 0, "must return one bool"),
        (lambda b, h, i, j: None, "must return one bool"),
        (lambda b, h, i, j, empty=TABLE[:0]: empty[i, j] > 0, "it needs an element"),
    ],
)
def test_a_wrong_mask_is_refused(mask_mod, reason):
    with pytest.raises(UntranslatableError, match=f"mask_mod: .*{reason}"):
        translate(None, mask_mod)
