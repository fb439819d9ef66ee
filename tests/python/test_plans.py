import json
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import reference
import tilewright
from tilewright import Plan, Trial, _precision
from tilewright._integrations import policies


@pytest.fixture(autouse=True)
def _small_and_untimed(monkeypatch):
    """A setting takes as long as its density, so that the choice follows from the errors alone."""

    def times(calls, _):
        return [call.args[1].density or 1.0 for call in calls]

    monkeypatch.setattr(policies, "LEAST_SPARSE_TOKENS", 1024)
    monkeypatch.setattr(_precision, "_times_ms", times)


def topical(machine, tokens=1280):
    """Five topics take turns, a block each."""
    topics = 1.5 * machine.randn(5, 64)[torch.arange(tokens) // 128 % 5, None]
    q, k, v = machine.randn(3, 1, tokens, 1, 64)
    return q + topics, k + topics, v


class Layer(nn.Module):
    def __init__(self, *tensors):
        super().__init__()
        self.tensors = tensors

    def forward(self):
        return functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in self.tensors))


class Model(nn.Module):
    def __init__(self, machine):
        super().__init__()
        diffuse = machine.randn(3, 1, 1280, 1, 64)
        self.blocks = nn.ModuleList([Layer(*topical(machine)), Layer(*diffuse)])
        self.short = Layer(*topical(machine, 100))

    def forward(self):
        return [layer() for layer in (*self.blocks, self.short)]


def test_the_lowest_density_within_the_bound_is_found(machine):
    q, k, v = topical(machine)
    choice = tilewright.choose_precision(q, k, v, max_error=0.02, tune=False)
    assert (choice.precision, choice.density) == ("exact", 0.15)  # two blocks of ten
    assert [each.density for each in choice.trials] == [None] * 4
    missed = [x for x in choice.sparse_trials if x.precision == "exact" and x.error > 0.02]
    assert [each.density for each in missed] == [0.1]
    assert [row.split()[-1] for row in str(choice).splitlines() if row[0] == "*"] == ["0.15"]
    causal = tilewright.choose_precision(q, k, v, max_error=0.02, causal=True, tune=False)
    assert (causal.density, causal.sparse_trials) == (None, ())


def test_each_layer_gets_its_own_setting_which_survives_saving(machine, tmp_path):
    model = Model(machine)
    plan = tilewright.choose_precision(lambda: (model(), model()), max_error=0.02, tune=False)
    assert {name: (x.density, x.time_ms) for name, x in plan.layers.items()} == {
        "Model.blocks.0": (0.15, 0.3),
        "Model.blocks.1": (None, 2.0),
        "Model.short": (None, 2.0),
    }
    assert "Model.blocks.1" in str(plan)
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json") == plan

    with tilewright.patch():
        exact = model()
    with tilewright.patch(Plan.load(tmp_path / "plan.json")):
        planned = model()
    sparse = tilewright.attention(*model.blocks[0].tensors, density=0.15).transpose(1, 2)
    assert all(map(torch.equal, planned, (sparse, *exact[1:])))
    assert reference.relative_error(planned[0], exact[0]) < 0.02


def test_a_layer_is_held_to_its_worst_call(machine):
    layer = Layer(*topical(machine))

    def steps():
        layer()
        layer.tensors = machine.randn(3, 1, 1280, 1, 64)
        layer()

    plan = tilewright.choose_precision(steps, max_error=0.02, tune=False)
    assert plan.layers["Layer"].density is None


def test_a_layer_that_the_plan_cannot_name_runs_exactly(machine):
    layer = Layer(*machine.randn(3, 1, 1280, 1, 64))
    trial = Trial("exact", "exact", 1, 0, 0.1)
    with tilewright.patch():
        exact = layer()
    with tilewright.patch(Plan({"Other": trial})):
        assert torch.equal(layer(), exact)
    with tilewright.patch(Plan({"Layer": trial})):
        assert not torch.equal(layer(), exact)
        assert torch.equal(torch.compile(layer, fullgraph=True, backend=machine.backend)(), exact)


def test_a_patch_takes_a_choice_with_its_dense_tokens(machine):
    q, k, v = topical(machine)
    q[:, :256] = machine.randn(1, 256, 1, 64)  # text, which attends to everything
    choice = tilewright.choose_precision(q, k, v, max_error=0.02, dense_tokens=256, tune=False)
    assert choice.density is not None
    with tilewright.patch(choice):
        out = Layer(q, k, v)().transpose(1, 2)
    assert torch.equal(out, tilewright.attention(q, k, v, density=choice.density, dense_tokens=256))
    with pytest.raises(TypeError, match="a Choice or a Plan"):
        tilewright.patch(0.25)


def test_a_call_that_cannot_be_measured_leaves_no_plan(machine, monkeypatch):
    def tune_once(_):
        monkeypatch.setattr(_precision._tuning, "tune", run_out_of_memory)

    def run_out_of_memory(_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(_precision._tuning, "tune", tune_once)
    layers = [Layer(*topical(machine, tokens)) for tokens in (1280, 1408)]
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        tilewright.choose_precision(lambda: [layer() for layer in layers], max_error=0.02)


def test_a_class_whose_kernel_never_ran_is_not_picked():
    trials = [Trial("exact", "exact", 1.0, 0), Trial("int8_fp8", "exact", 0.9, 0)]
    assert _precision.pick(trials, 0.1) == trials[0]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_with_gradients_keeps_every_block(machine, is_reentrant):
    inputs = [x.transpose(1, 2).requires_grad_() for x in machine.randn(3, 1, 1280, 1, 64)]
    with tilewright.patch("int8", density=0.2):
        attend = functional.scaled_dot_product_attention
        out, exact = checkpoint(attend, *inputs, use_reentrant=is_reentrant), attend(*inputs)
    assert reference.relative_error(out, exact) < 0.005


class OwnCheckpoint(torch.autograd.Function):
    """The first pass of another library's reentrant checkpoint."""

    @staticmethod
    def forward(_, function, *inputs):
        return function(*inputs)


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_any_librarys_checkpoint_keeps_every_block_if_it_trains(machine, is_patched, trains):
    def attend(*qkv):
        if not is_patched:
            return tilewright.attention(*qkv, density=0.2, precision="int8")
        with tilewright.patch("int8", density=0.2):
            heads_first = (x.transpose(1, 2) for x in qkv)
            return functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)

    inputs = machine.randn(3, 1, 1280, 1, 64)
    with torch.set_grad_enabled(trains):
        out = OwnCheckpoint.apply(attend, *map(nn.Parameter, inputs))
    assert (reference.relative_error(out, tilewright.attention(*inputs)) < 0.005) == trains


def test_a_function_that_hides_its_context_keeps_every_block(machine):
    class Hidden(torch.autograd.Function):
        @staticmethod
        def forward(*qkv):
            return tilewright.attention(*qkv, density=0.2, precision="int8")

        @staticmethod
        def setup_context(*_):
            pass

    inputs = machine.randn(3, 1, 1280, 1, 64)
    out = Hidden.apply(*map(nn.Parameter, inputs))
    assert reference.relative_error(out, tilewright.attention(*inputs)) < 0.005


def test_a_checkpoint_keeps_none_of_its_callers_tensors_alive(machine):
    def attend(*qkv):
        return tilewright.attention(*qkv, precision="int8")

    batch = torch.zeros(1)
    watched = weakref.ref(batch)
    OwnCheckpoint.apply(attend, *map(nn.Parameter, machine.randn(3, 1, 128, 1, 64)))
    del batch
    assert watched() is None


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoints_passes_agree_where_attention_is_frozen(machine, is_reentrant):
    inputs = machine.randn(3, 1, 1280, 1, 64)
    gain = torch.ones_like(inputs[0], requires_grad=True)

    def scaled(gain):
        return gain * tilewright.attention(*inputs, density=0.2, precision="int8")

    out = checkpoint(scaled, gain, use_reentrant=is_reentrant)
    out.sum().backward()
    assert torch.equal(gain.grad, out)


def test_a_callable_without_attention_is_said():
    with pytest.raises(RuntimeError, match="no attention"):
        tilewright.choose_precision(lambda: None, max_error=0.1)
    with pytest.raises(TypeError, match="no tensors"):
        tilewright.choose_precision(lambda: None, max_error=0.1, causal=True)


LAYER = {"precision": "int8", "served_by": "int8", "time_ms": 1, "error": 0.1, "density": 0.5}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_loads_as_editors_save_it(tmp_path, encoding):
    layers = {"é": LAYER | {"precision": "INT8"}}
    text = json.dumps({"format": 1.0, "dense_tokens": 512.0, "layers": layers}, indent=1)
    (tmp_path / "plan").write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert Plan.load(tmp_path / "plan") == Plan({"é": Trial(**LAYER)}, 512)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ([], "layers"),
        ({"format": 2, "layers": {}}, "format is 2"),
        ({"format": 1, "layers": {}, "dense_tokens": -1}, "dense_tokens"),
        ({"format": 1, "layers": {}, "dense_tokens": True}, "dense_tokens"),
        ({"format": 1, "layers": {}, "dense_tokens": 10**30}, "dense_tokens"),
        ({"format": 1, "layers": {}, "dense_token": 512}, "'dense_token' is unknown"),
        ({"format": 1, "layers": {"a": LAYER | {"dense_tokens": 1}}}, "'dense_tokens' is unknown"),
        ({"format": 1, "layers": {"a": "exact"}}, "layer 'a' is not an object"),
        ({"format": 1, "layers": {"a": {}}}, "lacks 'precision'"),
        ({"format": 1, "layers": {"a": LAYER | {"density": 0}}}, "density"),
        ({"format": 1, "layers": {"a": LAYER | {"precision": "int4"}}}, "int4"),
    ],
)
def test_a_file_that_is_no_plan_is_refused(tmp_path, saved, cause):
    (tmp_path / "plan").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match=cause):
        Plan.load(tmp_path / "plan")


def test_a_repeated_layer_is_refused(tmp_path):
    layer = f'"a": {json.dumps(LAYER)}'
    (tmp_path / "plan").write_text(f'{{"format": 1, "layers": {{{layer}, {layer}}}}}')
    with pytest.raises(ValueError, match="repeats the key 'a'"):
        Plan.load(tmp_path / "plan")


def test_a_plan_made_in_code_is_checked_too():
    with pytest.raises(ValueError, match="layer 'a', density"):
        Plan({"a": Trial("exact", "exact", 1, 0, 25)})
