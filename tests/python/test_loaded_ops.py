import shutil
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import tilewright

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def swiglu():
    return tilewright.load_op(EXAMPLES / "swiglu" / "swiglu.json")


def assert_is_swiglu(out, buffer):
    gate, up = buffer.float().chunk(2, -1)
    torch.testing.assert_close(out, (functional.silu(gate) * up).to(out.dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_runs_on_the_halves_of_one_buffer(gpu, swiglu, dtype):
    for rows in (300, 1, 0):
        buffer = gpu.randn(rows, 2 * 1000, dtype=dtype)
        gate, up = buffer.chunk(2, -1)
        assert_is_swiglu(swiglu(gate.contiguous(), up=up), buffer)


def test_compiles_whole_for_any_length_and_is_captured(gpu, swiglu):
    compiled = torch.compile(lambda x: swiglu(*x.chunk(2, -1)), fullgraph=True, dynamic=True)
    buffer = gpu.randn(300, 2048)
    assert_is_swiglu(compiled(buffer), buffer)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_is_swiglu(compiled(other := gpu.randn(77, 2048)), other)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = swiglu(*buffer.chunk(2, -1))
    buffer.normal_()
    graph.replay()
    assert_is_swiglu(out, buffer)
    assert set(torch.library.opcheck(swiglu.op, buffer.chunk(2, -1)).values()) == {"SUCCESS"}


def test_takes_a_scalar_and_names_a_wrong_stride(gpu):
    rmsnorm = tilewright.load_op(EXAMPLES / "rmsnorm" / "rmsnorm.json")
    x, weight = gpu.randn(9, 512), gpu.randn(512)
    torch.testing.assert_close(rmsnorm(x, weight, 0.5), functional.rms_norm(x, [512], weight, 0.5))
    with pytest.raises(ValueError, match="x must be contiguous"):
        rmsnorm(x[::2], weight, 0.5)


def test_a_callable_that_uses_it_is_tuned(gpu, swiglu):
    halves = gpu.randn(512, 4096).chunk(2, -1)
    tilewright.tune(lambda: swiglu(*halves))
    assert tilewright.query("swiglu", rows=512, hidden=2048, dtype="bf16")["origin"] == "exact"


def test_a_trace_knows_the_outputs_shape(swiglu):
    shapes = []

    def backend(graph, _):
        (result,) = (node for node in graph.graph.nodes if node.target is swiglu.op)
        shapes.append(result.meta["example_value"].shape)
        return lambda *_: [None]

    x = torch.empty(30, 64, dtype=torch.float16)
    torch.compile(swiglu, backend=backend, fullgraph=True, dynamic=True)(x, x)
    ((rows, hidden),) = shapes
    assert isinstance(rows, torch.SymInt)
    assert hidden == 64
    with FakeTensorMode():
        assert swiglu(*torch.empty(2, 5, 8, dtype=torch.float16)).dtype == torch.float16


def test_mistakes_are_named(swiglu, tmp_path):
    x = torch.ones(4, 8)
    with pytest.raises(TypeError, match=r"takes the arguments \(gate, up\)"):
        swiglu(x)
    with pytest.raises(ValueError, match="gate must have 2 dimensions"):
        swiglu(x[0], x)
    with pytest.raises(ValueError, match="must be on a CUDA device"):
        swiglu(x, x)
    with pytest.raises(RuntimeError, match="up requires a gradient"):
        swiglu(x, x.clone().requires_grad_())
    with pytest.raises(ValueError, match="no 'width'"):
        tilewright.load_op("swiglu", width=3)
    with pytest.raises(ValueError, match="attention is built in"):
        tilewright.load_op("attention")
    other = shutil.copytree(EXAMPLES / "swiglu", tmp_path / "swiglu")
    (other / "swiglu.cu").write_text((other / "swiglu.cu").read_text().replace("1 +", "2 +"))
    with pytest.raises(ValueError, match="has read another 'swiglu'"):
        tilewright.load_op(other / "swiglu.json")
