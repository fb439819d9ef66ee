import copy
import itertools

import pytest

from machines import HOPPER, Machine, rotary, words

ODD_NAME = "Zoë's kernels #1"


@pytest.fixture(scope="session")
def cubins(tmp_path_factory):
    return tmp_path_factory.mktemp("cache") / ODD_NAME


@pytest.fixture
def new_machine(tmp_path, cubins):
    """Every service that a test leaves running must stop cleanly, and no sanitizer may report."""
    machines = []

    def make(has_gpus=False):
        machines.append(Machine(tmp_path / ODD_NAME / str(len(machines)), cubins, has_gpus))
        return machines[-1]

    yield make
    services = [service for machine in machines for service in machine.services]
    try:
        for service in services:
            service.stop()
    finally:
        for service in services:
            service.kill()
        reports = "".join(machine.sanitizer_reports() for machine in machines)
        assert not reports, reports


@pytest.fixture
def hub(new_machine):
    """A machine with no GPU."""
    return new_machine()


@pytest.fixture
def tuner(new_machine):
    return new_machine(has_gpus=True)


@pytest.fixture
def service(hub):
    return hub.serve()


@pytest.fixture(scope="session")
def winner(tmp_path_factory, cubins):
    """Makes the row of a winner for rotary(seq_len), each from a later final than the last."""
    machine = Machine(tmp_path_factory.mktemp("seed") / "machine", cubins, has_gpus=True)
    machine.run("tune", *words(rotary(100)), "--evals", "1")
    (seed,) = machine.rows()
    moments = itertools.count(seed["tuning"]["final"]["finished_us"])

    def make(seq_len, config=None, gpu=HOPPER, **device):
        row = copy.deepcopy(seed)
        row["wl"] |= {"name": f"length_{seq_len}", "seqlen": seq_len}
        row["env"]["gpu"] = gpu
        row["tuning"]["device"] |= device
        row["tuning"]["config"] = config or row["tuning"]["config"]
        row["tuning"]["final"]["finished_us"] = next(moments)
        return row

    return make
