"""What only a card can show. The other tests run on it too, with `--device=cuda`."""

import offramp
import pytest
import torch
from models import CAUSAL, assert_close, saved, stack, tokens, twins
from offramp.torch import from_pretrained, stats

pytestmark = pytest.mark.cuda


def test_weights_are_in_three_tiers(tmp_path):
    folder = saved(tmp_path, hidden_size=512, intermediate_size=2048)
    plain = CAUSAL.from_pretrained(folder).cuda()
    before = torch.cuda.memory_allocated()
    ours = from_pretrained(CAUSAL, folder, budget="25%", host_budget="25%")
    assert ours.device.type == "cuda"
    assert torch.cuda.memory_allocated() - before < stats(ours)["budget_bytes"] / 8
    for ids in tokens("cuda", batch=5):
        assert_close(ours(ids[None]).logits, plain(ids[None]).logits)
    now = stats(ours)
    assert (
        now["transfers_to_gpu"] > now["transfers_to_cpu"] > 0
        and now["planned_passes"] > 0
    )


def test_weights_outlast_a_stream_that_is_far_behind():
    plain, ours = twins(stack(16, 512), "cuda")
    inputs, streams = (
        torch.randn(6, 8, 512, device="cuda"),
        [torch.cuda.Stream() for _ in range(2)],
    )
    torch.cuda.synchronize()
    results = []
    for number, values in enumerate(inputs):
        with torch.cuda.stream(streams[number % 2]), torch.no_grad():
            torch.cuda._sleep(50_000_000)
            results.append(ours(values))
    torch.cuda.synchronize()
    assert_close(torch.stack(results), plain(inputs))


def test_a_graph_is_refused_by_name():
    plain, ours = twins(stack(), "cuda")
    values = torch.ones(1, 256, device="cuda")
    ours(values)
    with (
        pytest.raises(offramp.UnsupportedError, match="CUDA graph"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        ours(values)
    assert_close(ours(values), plain(values))


def test_the_model_cannot_leave_its_device():
    plain, ours = twins(stack(), "cuda")
    with pytest.raises(offramp.UnsupportedError, match="cannot move to cpu"):
        ours.cpu()
    values = torch.ones(1, 256, device="cuda")
    assert_close(ours.cuda()(values), plain(values))
