"""Most tests run twice: on the GPU, and on the CPU with reference.py in place of the kernels.

The second checks all that Python does around a kernel, on any machine.
"""

import os
import tempfile
from collections import Counter

import pytest
import torch

import reference
import tilewright
from tilewright._integrations import limits, sdpa
from tilewright._integrations.prologue import parts

_cache = tempfile.TemporaryDirectory(prefix="tilewright-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{_cache.name}/inductor"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TILEWRIGHT_COMPILE_AHEAD"] = "0"  # it would only slow most tests
os.environ.pop("TILEWRIGHT_DB", None)


class Machine:
    def __init__(self, device):
        self.device = device
        self.reference_calls = Counter()
        # Inductor would spend most of the suite's time compiling C++.
        self.backend = "inductor" if device == "cuda" else "aot_eager"

    def randn(self, *shape, dtype=torch.bfloat16):
        return torch.randn(*shape, device=self.device).to(dtype)

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def launches(self, op="attention"):
        return getattr(tilewright.counts(), op) + self.reference_calls[op]


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    tilewright.reset_counts()
    sdpa.forget_routes()
    parts._agreed.clear()
    yield
    torch.compiler.reset()


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return Machine("cuda")


@pytest.fixture
def cpu_with_references(monkeypatch):
    machine = Machine("cpu")

    def counted(op, function):
        def kernel(*arguments):
            machine.reference_calls[op] += 1
            return function(*arguments)

        return kernel

    kernels = {
        "attention": counted("attention", lambda *given: reference.attention(*given)[0]),
        "general_attention": counted("attention", reference.attention),
        "attention_into": counted("attention", reference.attention_into),
        "sparse_attention": counted("attention", reference.sparse_attention),
        "rotary_append": counted("rotary", reference.rotary_append),
        "sdpa": counted("attention", reference.sdpa),
        "flex_attention": counted("attention", reference.flex_attention),
        "training_attention": counted("attention", reference.training_attention),
        "attention_backward": counted("backward", reference.attention_backward),
        "training_rotary": counted("rotary", reference.rotary),
        "rotary_backward": counted("backward", reference.rotary_backward),
        "rotary": counted("rotary", reference.rotary),
        "rotary_into": counted("rotary", reference.rotary_into),
        "rotary_in_place": counted("rotary", reference.rotary_in_place),
    }
    monkeypatch.setattr(limits, "device_refusal", lambda _: limits._devices.get(-1))
    monkeypatch.setattr(limits, "_devices", {})
    with torch.library._scoped_library("tilewright", "IMPL") as library:
        for name, kernel in kernels.items():
            library.impl(name, kernel, "CPU")
        yield machine


@pytest.fixture
def cpu_with_fp32_references(cpu_with_references, monkeypatch):
    """The references also take fp32, in which a whole model can be compared closely."""
    monkeypatch.setattr(limits, "dtype_name", lambda _: "bf16")
    limits._ask_of_attention.cache_clear()
    yield cpu_with_references
    limits._ask_of_attention.cache_clear()


@pytest.fixture(params=["cpu_with_references", "gpu"])
def machine(request):
    return request.getfixturevalue(request.param)
