"""Signals, forks, memory, files and reports."""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import offramp
import pytest
import torch
from models import CAUSAL, assert_close, saved, soon, stack, tokens, twins
from offramp import _native
from offramp.torch import AdamW, _cores, from_pretrained, offload, report, stats


def resident_mib(field="VmRSS"):
    return (
        int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        / 1024
    )


def open_files():
    links = (Path("/proc/self/fd") / name for name in os.listdir("/proc/self/fd"))
    return sorted(os.readlink(link) for link in links if link.is_symlink())


def test_ctrl_c_ends_a_wait_and_other_threads_run_meanwhile():
    plain, ours = twins(stack(), "cpu")
    contents = ours[4].weight._weight.contents
    # While a piece is leased for writing, every reader waits.
    blocker = contents.role.tiers.runtime.acquire(contents.pieces[:1], "u", False, 0)
    values = torch.randn(3, 256)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ours(values)
    signal.signal(signal.SIGINT, previous)
    del blocker
    assert_close(ours(values), plain(values))


def test_a_failure_that_is_kept_keeps_no_lease():
    _, ours = twins(stack(), "cpu")
    with pytest.raises(RuntimeError, match="dtype") as kept:
        ours(torch.ones(1, 256, dtype=torch.float64))
    contents = ours[0].weight._weight.contents
    writer = threading.Thread(
        target=contents.role.tiers.runtime.acquire,
        args=[contents.pieces[:1], "u", False, 0],
        daemon=True,
    )
    writer.start(), writer.join(30)
    assert not writer.is_alive() and kept.tb


class Rows(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.make(torch.full((256,), float(index)))


def test_data_loader_workers_can_fork(device):
    plain, ours = twins(stack(), device)
    optimizer = AdamW(plain.parameters(), lr=0, budget="25%")
    holder = [twins(stack(), device)[1]]

    def in_worker(row):
        holder.clear()
        gc.collect()
        return row

    loader = torch.utils.data.DataLoader(
        Rows(in_worker), 2, num_workers=2, multiprocessing_context="fork"
    )
    for batch in [*loader, *loader]:
        wanted = plain(batch.to(device))
        assert_close(ours(batch.to(device)), wanted)
        wanted.sum().backward()
        optimizer.step()
    assert holder[0](batch.to(device)).isfinite().all()


def test_a_forked_worker_is_told_that_the_model_stayed_behind():
    _, ours = twins(stack(), "cpu")
    loader = torch.utils.data.DataLoader(
        Rows(ours), num_workers=1, multiprocessing_context="fork"
    )
    with pytest.raises(offramp.UnsupportedError, match="forked"):
        list(loader)


def test_memory_and_files_go_with_the_model(tmp_path):
    folder = saved(
        tmp_path, hidden_size=1024, intermediate_size=4096, num_hidden_layers=4
    )
    ids = tokens("cpu")

    def run():
        Path("/proc/self/clear_refs").write_text("5")
        model = from_pretrained(CAUSAL, folder, budget="48MiB", device="cpu")
        model.generate(ids, max_new_tokens=3)
        assert stats(model)["offloaded_bytes"] > 200 << 20
        assert any(str(folder) in file for file in open_files())
        return resident_mib()

    gc.collect()
    # The first run pays for what the libraries keep.
    first = run()
    assert soon(lambda: first - resident_mib() > 40)
    files, memory = open_files(), resident_mib()
    gc.disable()
    try:
        in_use = run()
        assert soon(lambda: in_use - resident_mib() > 40)
        assert resident_mib("VmHWM") - memory < 48 + 32
        assert soon(lambda: not Counter(open_files()) - Counter(files))
        assert not any(str(folder) in file for file in open_files())
    finally:
        gc.enable()


def test_a_full_disk_is_named_and_loses_no_weight():
    script = """if True:
        import copy, resource, signal, torch, offramp.torch
        plain = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
        model, values = copy.deepcopy(plain), torch.ones(256)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, -1))
        try:
            offramp.torch.offload(model, budget="25%", device="cpu")
        except offramp.NoSpaceError as refusal:
            print(refusal)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        torch.testing.assert_close(model(values), plain(values))
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "spill file" in done.stdout, done.stderr


def test_stats_have_the_five_fields(device):
    _, ours = twins(stack(), device)
    ours(torch.ones(1, 256, device=device))
    now, near = stats(ours), "gpu" if device == "cuda" else "cpu"
    assert list(json.loads(json.dumps(now)))[:5] == [
        "total_cpu_memory_bytes",
        "total_gpu_memory_bytes",
        "transfers_to_cpu",
        "transfers_to_gpu",
        "transfer_time_ms",
    ]
    assert 0 < now[f"total_{near}_memory_bytes"] <= now["budget_bytes"]
    assert now[f"transfers_to_{near}"] > 0 and now["transfer_time_ms"] > 0
    whole = stats(offload(stack(), budget="100%", device=device))
    assert (
        whole[f"total_{near}_memory_bytes"]
        == whole["offloaded_bytes"]
        == now["offloaded_bytes"]
    )


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_a_report_shows_the_moves(tmp_path, device, kind):
    ours = from_pretrained(CAUSAL, saved(tmp_path, kind), budget="25%", device=device)
    page, trace = tmp_path / "run.html", tmp_path / "run.json"
    with report(ours, page, chrome_trace=trace):
        ours.generate(tokens(device), max_new_tokens=4)
    assert "down_proj" in page.read_text() and type(ours).__name__ in page.read_text()
    assert any(
        "down_proj" in it["name"] for it in json.loads(trace.read_text())["traceEvents"]
    )
    with (
        pytest.raises(offramp.InvalidRequestError, match="nothing"),
        report(ours, page),
    ):
        pass


def test_an_optimizer_has_a_report_too(tmp_path, device):
    weight = torch.ones(1 << 18, device=device, requires_grad=True)
    optimizer, weight.grad = AdamW([weight], budget="25%"), torch.ones_like(weight)
    with report(optimizer, tmp_path / "run.html"):
        optimizer.step(), optimizer.step()
    assert "optimizer state" in (tmp_path / "run.html").read_text()


def test_a_parked_team_leaves_by_itself():
    _cores.spare_cores(0.05)
    assert _cores._parked.daemon
    _cores._parked.join(60)
    assert not _cores._parked.is_alive()


def test_a_capsule_keeps_its_lease_and_its_runtime():
    runtime = _native.Runtime(16384, None, 0)
    pieces = [runtime.create("piece", 8192) for _ in range(6)]
    kept = torch.from_dlpack(runtime.acquire(pieces[:1], "o", False, 0)[0]).fill_(7)[
        100:
    ]
    for piece in pieces[1:]:
        torch.from_dlpack(runtime.acquire([piece], "o", False, 0)[0]).fill_(1)
    del runtime, pieces, piece
    assert (kept == 7).all()
