"""Whatever PyTorch's own tools can observe of SDPA is the same under patch()."""

import io
import threading

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import tilewright
from reference import assert_attention_close

TORCH_SDPA = functional.scaled_dot_product_attention


def attend(x):
    return functional.scaled_dot_product_attention(x, x, x)


class Attend(torch.nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x)


def under_math(tool):
    """No other backend has forward-mode derivatives."""

    def run(x):
        with sdpa_kernel(SDPBackend.MATH):
            return tool(x)

    return run


def dual_tangent(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(attend(forward_ad.make_dual(x, x.flip(2)))).tangent


def gradient_of(function):
    def run(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x).square().sum(), x)[0]

    return run


def mapped(x):
    return torch.vmap(attend)(x.unsqueeze(1))


def in_math_on_a_gpu(tool):
    """Under vmap, PyTorch's own fused kernels do not see the need for a gradient either."""
    return lambda x: (under_math(tool) if x.is_cuda else tool)(x)


def dispatched_ops(x):
    seen = []

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    with Mode():
        attend(x)
    return seen


def is_recognised_by_a_mode(x):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((func is TORCH_SDPA, func is functional.scaled_dot_product_attention))
            return func(*args, **(kwargs or {}))

    with Mode():
        attend(x)
    return seen


def is_recognised_by_a_subclass(x):
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return [func is TORCH_SDPA, func is functional.scaled_dot_product_attention]

    return attend(x.as_subclass(Watched))


def flops(x):
    with FlopCounterMode(display=False) as counter:
        attend(x)
    return counter.get_total_flops()


def fake_output(x):
    with torch._subclasses.FakeTensorMode() as mode:
        out = attend(mode.from_tensor(x))
    return [out.shape, out.stride()]


def targets(module):
    return [str(node.target) for node in module.graph.nodes]


def node_kinds(module):
    return [node.kind() for node in module.graph.nodes()]


def scripted_layer(x):
    torch.manual_seed(1)
    layer = torch.nn.MultiheadAttention(64, 2).to(x)
    return torch.jit.script(layer)(x[0], x[0], x[0], need_weights=False)[0]


def jagged(x):
    rows = [x[0, :, :9].transpose(0, 1), x[1].transpose(0, 1)]
    return attend(torch.nested.nested_tensor(rows, layout=torch.jagged).transpose(1, 2)).values()


def compiled(tool):
    return lambda x: torch.compile(tool, backend="aot_eager", fullgraph=True)(x)


TOOLS = {
    "jvp": under_math(lambda x: torch.func.jvp(attend, (x,), (x.flip(2),))[1]),
    "dual_tensors": under_math(dual_tangent),
    "grad": torch.func.grad(lambda x: attend(x).float().square().sum()),
    "vmap": mapped,
    "vmap_then_backward": in_math_on_a_gpu(gradient_of(mapped)),
    "compiled_vmap_then_backward": in_math_on_a_gpu(gradient_of(compiled(mapped))),
    "functionalize": torch.func.functionalize(attend),
    "script": lambda x: node_kinds(torch.jit.script(Attend())),
    "scripted_layer": scripted_layer,
    "trace": lambda x: node_kinds(torch.jit.trace(Attend(), x, check_trace=False)),
    "symbolic_trace": lambda x: targets(torch.fx.symbolic_trace(Attend())),
    "make_fx": lambda x: targets(make_fx(attend)(x)),
    "export": lambda x: targets(torch.export.export(Attend(), (x,))),
    "strict_export": lambda x: targets(torch.export.export(Attend(), (x,), strict=True)),
    "dispatch_mode": dispatched_ops,
    "function_mode": is_recognised_by_a_mode,
    "subclass": is_recognised_by_a_subclass,
    "flop_counter": flops,
    "fake_tensors": fake_output,
    "meta_tensors": lambda x: attend(x.to("meta")).stride(),
    "nested_tensors": jagged,
    "math_backend": under_math(attend),
    "compiled_math_backend": compiled(under_math(attend)),
}


def observe(tool, x):
    try:
        return tool(x)
    finally:
        torch.compiler.reset()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_sees_what_it_sees_unpatched(machine, name):
    if name in ("script", "scripted_layer", "trace") and not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    x = machine.randn(2, 2, 24, 64)
    # Patched first: scripting remembers what it has compiled, and what it has failed to.
    with tilewright.patch():
        patched = observe(TOOLS[name], x)
    expected = observe(TOOLS[name], x)
    if isinstance(expected, torch.Tensor):
        assert expected.any()
        torch.testing.assert_close(patched, expected)
    else:
        assert patched == expected
    assert machine.launches() == 0


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_gives_the_same_graph(machine):
    onnx = pytest.importorskip("onnx")
    x = machine.randn(2, 2, 24, 64, dtype=torch.float16)

    def exported():
        file = io.BytesIO()
        torch.onnx.export(Attend(), (x,), file, dynamo=False)
        return [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]

    with tilewright.patch():
        patched = exported()
    assert patched == exported()


@pytest.mark.parametrize("mode", ["inference_mode", "default_device", "thread"])
def test_harmless_modes_keep_the_kernels(machine, mode):
    x = machine.randn(2, 2, 24, 64)
    with tilewright.patch():
        if mode == "thread":
            thread = threading.Thread(target=attend, args=(x,))
            thread.start()
            thread.join()
        else:
            with torch.inference_mode() if mode == "inference_mode" else torch.device(x.device):
                attend(x)
    assert (machine.launches(), tilewright.counts().fallbacks) == (1, {})


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((None, 0.0, 1), {}), ((None, 0.0, False, 0.5), {}), ((), {"novelty": 1}), ((None, "0"), {})],
)
def test_pytorchs_errors_stay_its_own(machine, args, kwargs):
    x = machine.randn(2, 2, 24, 64)
    with pytest.raises(TypeError) as expected:
        TORCH_SDPA(x, x, x, *args, **kwargs)
    with tilewright.patch(), pytest.raises(TypeError) as raised:
        functional.scaled_dot_product_attention(x, x, x, *args, **kwargs)
    assert str(raised.value) == str(expected.value)


def test_a_reference_taken_earlier_still_knows_a_causal_bias(machine):
    q, k = machine.randn(2, 2, 10, 64), machine.randn(2, 2, 24, 64)
    expected = TORCH_SDPA(q, k, k, causal_lower_right(10, 24))
    with tilewright.patch():
        assert_attention_close(TORCH_SDPA(q, k, k, causal_lower_right(10, 24)), expected)


class Wrapper:
    """Replaces SDPA as context parallelism does."""

    def begin(self):
        self.inner = functional.scaled_dot_product_attention
        setattr(functional, self.inner.__name__, lambda *given: -self.inner(*given))

    def end(self):
        setattr(functional, self.inner.__name__, self.inner)


@pytest.mark.parametrize("steps", ["WPpw", "PWwp", "PWpw", "WPwp"])
def test_another_librarys_wrapper_works_for_as_long_as_it_should(machine, steps, monkeypatch):
    """A capital begins the wrapper or the patch, and a small letter ends it."""
    monkeypatch.setattr(functional, "scaled_dot_product_attention", TORCH_SDPA)
    x = machine.randn(2, 2, 24, 64)
    expected, wrapper, patches = attend(x), Wrapper(), []
    actions = {
        "W": wrapper.begin,
        "w": wrapper.end,
        "P": lambda: patches.append(tilewright.patch()),
        "p": lambda: patches.pop().undo(),
    }
    for index, step in enumerate(steps, 1):
        actions[step]()
        before = machine.launches()
        is_wrapped = "W" in steps[:index] and "w" not in steps[:index]
        assert_attention_close(attend(x), -expected if is_wrapped else expected)
        assert patches or machine.launches() == before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_pytorchs_own_samples(machine, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")
    for sample in info.sample_inputs(machine.device, dtype):
        sample.kwargs["dropout_p"] = 0.0  # our draws are not PyTorch's
        expected = TORCH_SDPA(sample.input, *sample.args, **sample.kwargs)
        with tilewright.patch():
            out = functional.scaled_dot_product_attention(
                sample.input, *sample.args, **sample.kwargs
            )
        # The samples' scores reach hundreds, where PyTorch's own backends differ by this much.
        torch.testing.assert_close(out, expected, rtol=0.02, atol=16 * torch.finfo(dtype).eps)
    assert machine.launches() > 0


def test_a_call_keeps_its_streams_order(gpu):
    x, stream = torch.zeros(2, 8, 512, 64, device="cuda").bfloat16(), torch.cuda.Stream()
    late = gpu.randn(*x.shape)
    with tilewright.patch():
        expected = attend(late)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            out = attend(x.copy_(late))
    stream.synchronize()
    assert torch.equal(out, expected)


@pytest.mark.parametrize("tokens", [1, 512, 4608])
def test_a_call_stays_in_a_green_context(gpu, tokens):
    q, k = gpu.randn(1, 24, tokens, 128), gpu.randn(1, 24, 4608, 128)
    expected, late = TORCH_SDPA(q, k, k), torch.zeros_like(k)
    tilewright.scaled_dot_product_attention(q, k, k)
    torch.cuda.synchronize()
    context = torch.cuda.green_contexts.GreenContext.create(16, 0)
    context.set_context()
    try:
        torch.cuda._sleep(100_000_000)
        out = tilewright.scaled_dot_product_attention(q, late.copy_(k), late).clone()
        torch.cuda.synchronize()
    finally:
        context.pop_context()
    assert_attention_close(out, expected)
    assert gpu.launches() == 2
