"""Two ranks on gloo, over loopback."""

import copy
import gc

import offramp.torch
import torch
from models import assert_close, stack, streamed
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

NUMBERS = {"lr": 1e-2, "eps": 1e-3}


def train(model, make, batches):
    optimizer = make([it for it in model.parameters() if it.requires_grad])
    for number, batch in enumerate(batches):
        if number == 2 and not isinstance(optimizer, ZeroRedundancyOptimizer):
            optimizer.load_state_dict(optimizer.state_dict())
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model(batches[0])


def ours(each):
    return offramp.torch.AdamW(each, **NUMBERS, budget="25%")


def ours_in_shards(each):
    return ZeroRedundancyOptimizer(each, offramp.torch.AdamW, **NUMBERS, budget="25%")


def check_sharded_weights(rank, start, batches, wanted):
    model = fully_shard(copy.deepcopy(start), mesh=init_device_mesh("cpu", (2,)))
    assert_close(train(model, ours, batches), wanted)


def check_replicated_weights(rank, start, batches, wanted):
    for make in (ours, ours_in_shards):
        model = copy.deepcopy(start)
        offramp.torch.offload(model[1], budget="25%", device="cpu")
        # Rank 0's weights must arrive, offloaded or not.
        with torch.no_grad():
            model[1][0].weight.add_(rank)
        assert_close(train(DistributedDataParallel(model), make, batches), wanted)
        assert len(streamed(model)) == 4

    weight = model[1][1].weight.detach()
    distributed.all_reduce(weight)
    assert torch.equal(weight, 2 * start[1][1].weight)


def rank_main(rank, store):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    start = torch.nn.Sequential(stack(2), stack(4).requires_grad_(False))
    batches = torch.randn(4, 8, 256)
    own, part = batches.chunk(2, 1)[rank], slice(4 * rank, 4 * rank + 4)
    wanted = train(
        copy.deepcopy(start), lambda it: torch.optim.AdamW(it, **NUMBERS), batches
    )[part]

    # A worker of gloo's that frees a tensor while Python exits aborts the process. torch never
    # joins the workers of a group that FSDP has used, so that group must not be the last.
    for check in (check_sharded_weights, check_replicated_weights):
        url = f"file://{store}-{check.__name__}"
        distributed.init_process_group("gloo", url, rank=rank, world_size=2)
        check(rank, start, own, wanted)
        # Ending a group joins its workers only once no model holds it.
        gc.collect()
        distributed.destroy_process_group()


def test_two_ranks_train_as_one_process_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = torch.multiprocessing.spawn(
        rank_main, (tmp_path / "store",), nprocs=2, join=False
    )
    while not ranks.join():
        pass
    assert [process.exitcode for process in ranks.processes] == [0, 0]
