"""What scripts/check_wheel.sh asks of an installed wheel, on whichever PyTorch it finds."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import torch

import tilewright

FLUX = "attention batch=1 seq_len=4224 heads=24 head_dim=128 dtype=bf16"


def command(line):
    program = Path(sys.prefix, "bin", "tilewright")
    return json.loads(subprocess.run([program, *line.split()], stdout=subprocess.PIPE).stdout)


def error_of(call):
    try:
        call()
    except ValueError as error:
        return str(error)
    return ""


assert tilewright.__version__ == importlib.metadata.version("tilewright")

answer = command(f"query {FLUX} --gpu sm_90a")
assert tilewright.query(FLUX, gpu="sm_90a")["config"] == answer["config"]
ours = [line for line in Path("/proc/self/maps").read_text().split("\n") if "libtilewright" in line]
assert ours and all(sys.prefix in line for line in ours), ours

# The arguments reach the op, and its exception comes back.
q = torch.zeros(1, 4, 2, 64, dtype=torch.bfloat16)
assert "one word" in error_of(lambda: tilewright.attention(q, q, q, scale=0.5, precision="a b"))
assert "CUDA device" in error_of(lambda: tilewright.attention(q, q, q, window=3))

doctor = command("doctor --json")
checks = {check["check"]: check for check in doctor["checks"]}
assert checks["worker"]["ok"], checks["worker"]
assert doctor["machine"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
assert checks["NVRTC"]["detail"].split(".")[0] == torch.version.cuda.split(".")[0]
print(f"the worker runs on PyTorch {doctor['machine']['torch']}, NVRTC {checks['NVRTC']['detail']}")
