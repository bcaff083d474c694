"""Operations on one weight that is several times the budget, or on a few."""

import random

import offramp
import pytest
import torch
from models import assert_close, smallest_in, stack, twins
from offramp.torch import OffloadedTensor, offload, stats
from torch import nn
from torch.nn import functional


def holder(*shapes):
    return nn.ParameterList(nn.Parameter(torch.randn(shape)) for shape in shapes)


def rows(like, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1)).to(
        like.device, like.dtype
    )


SPLIT = {
    "linear": lambda w: functional.linear(rows(w, 2, 5, 256), w, rows(w, 512)),
    "linear of nothing": lambda w: functional.linear(rows(w, 0, 256), w),
    "linear of a vector": lambda w: functional.linear(rows(w, 256), w),
    "linear of a strided batch": lambda w: (
        rows(w, 3, 2, 256).transpose(0, 1) @ w.detach().T
    ),
    "some rows": lambda w: functional.linear(rows(w, 5, 256), w[100:400]),
    "untransposed": lambda w: torch.addmm(rows(w, 256), rows(w, 5, 512), w),
    "on the left": lambda w: w @ rows(w, 256, 3),
    "times a vector": lambda w: w @ rows(w, 256),
    "by heads": lambda w: torch.bmm(rows(w, 4, 3, 128), w.view(4, 128, 256)),
    "einsum": lambda w: torch.einsum("bi,oi->bo", rows(w, 3, 256), w),
    "embedding": lambda w: functional.embedding(
        torch.tensor([[511, 0], [7, 7]], device=w.device), w
    ),
    "index": lambda w: w[torch.tensor([-1, 3], device=w.device)],
    "index_select": lambda w: w.index_select(
        0, torch.arange(0, 512, 2, device=w.device)
    ),
    "one row": lambda w: w[300].sum(),
    "clone": lambda w: w.T.clone(),
    "columns": lambda w: w[:, 3:9].contiguous(),
    "cast": lambda w: w.to(torch.bfloat16).float().clone(),
    "cat": lambda w: torch.cat([w, rows(w, 1, 256), w[:2]]),
    "pointwise": lambda w: w * 2 + w,
    "sum": lambda w: w.sum(),
    "mean": lambda w: w.mean(),
    "extremes": lambda w: w.max() - w.min(),
    "norms": lambda w: (
        w.norm() + w.norm(1) / 300 + torch.linalg.vector_norm(w, torch.inf) * 50
    ),
    "like": lambda w: torch.ones_like(w) + w.new_zeros(256),
}


@pytest.mark.parametrize("name", SPLIT)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_tensor_beyond_the_budget_is_split(device, name, mode):
    plain, ours = twins(holder((512, 256)), device)
    with mode():
        assert_close(SPLIT[name](ours[0]), SPLIT[name](plain[0]))
    assert stats(ours)["peak_bytes"] <= stats(ours)["budget_bytes"]


@pytest.mark.parametrize("budget", ["25%", "90%"])
@pytest.mark.parametrize("shape", [(256,), (0, 256), (2, 3, 256)])
def test_linear_layers_take_their_short_way_at_inference(device, budget, shape):
    plain, ours = twins(stack(16), device, budget)
    values = torch.randn(shape, device=device)
    with torch.no_grad():
        assert_close(ours(values), plain(values))
        with torch.autocast(device, torch.bfloat16):
            assert_close(ours(values), plain(values), 0.03)
        assert_close(ours[0].weight.T.clone(), plain[0].weight.T)
        assert_close(
            functional.linear(values, ours[0].weight[8:]),
            values @ plain[0].weight[8:].T,
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv1d(64, 256, 5, padding=2),
        lambda: nn.Conv2d(64, 256, 3, stride=2, bias=False),
        lambda: nn.ConvTranspose2d(64, 256, 3, stride=2),
    ],
)
def test_a_kernel_beyond_the_budget_is_split(device, make):
    plain, ours = twins(make(), device, "40%")
    values = torch.randn(2, 64, *[9] * (plain.weight.ndim - 2), device=device)
    assert_close(ours(values), plain(values))


def test_what_cannot_be_split_names_the_smallest_budget(device):
    def attempt(budget):
        torch.manual_seed(0)
        module = offload(holder(*[(256, 256)] * 6), budget=budget, device=device)
        return torch.logsumexp(module[2], 0)

    with pytest.raises(
        offramp.BudgetTooSmallError, match="logsumexp.* all of '2'"
    ) as refusal:
        attempt("10%")
    assert smallest_in(refusal) < 256 * 256 * 4 * 1.4
    assert_close(attempt(smallest_in(refusal)), attempt("100%"))
    with pytest.raises(offramp.BudgetTooSmallError):
        attempt(smallest_in(refusal) - 1)


def test_rows_out_of_range_are_an_index_error(device):
    _, ours = twins(nn.Embedding(512, 256), device)
    for row in (512, -1):
        with pytest.raises(IndexError, match="out of range"):
            ours(torch.tensor([row], device=device))


@pytest.mark.parametrize("normalises_first", [False, True])
@pytest.mark.parametrize("mask", ["none", "padding", "causal"])
def test_torchs_own_encoder_keeps_its_fused_results(device, normalises_first, mask):
    layer = nn.TransformerEncoderLayer(
        128, 4, 512, batch_first=True, norm_first=normalises_first
    )
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not normalises_first)
    plain, ours = twins(encoder.eval(), device, "15%")
    values = torch.randn(2, 6, 128, device=device)
    masks = {
        "none": {},
        "padding": {
            "src_key_padding_mask": torch.arange(6, device=device)
            > torch.tensor([[5], [3]], device=device)
        },
        "causal": {"mask": torch.ones(6, 6, dtype=torch.bool, device=device).triu(1)},
    }[mask]
    with torch.no_grad():
        assert_close(ours(values, **masks), plain(values, **masks))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_attention_reads_its_childs_weight(device, mode):
    plain, ours = twins(nn.MultiheadAttention(256, 4, batch_first=True).eval(), device)
    values = torch.randn(2, 6, 256, device=device)
    with mode():
        for got, wanted in zip(
            ours(values, values, values), plain(values, values, values)
        ):
            assert_close(got, wanted)


def test_modules_that_want_several_weights_at_once(device):
    def make():
        normed = nn.utils.parametrizations.weight_norm(nn.Linear(64, 64))
        layers = [normed, nn.Conv1d(64, 64, 3, groups=4), nn.Bilinear(64, 8, 8)]
        return nn.ModuleList([nn.LSTM(64, 64, 2), *layers, nn.Linear(1024, 512)])

    plain, ours = twins(make(), device)
    values = torch.randn(64, 64, device=device)

    def run(model):
        mixed = model[2](model[1](model[0](values)[0]))
        return model[3](mixed.T, values[:62, :8])

    for _ in range(3):
        assert_close(run(ours), run(plain))


def random_view(rng, tensor):
    for _ in range(rng.randrange(4)):
        dim = rng.randrange(tensor.ndim)
        start = rng.randrange(tensor.shape[dim])
        length = rng.randrange(1, tensor.shape[dim] - start + 1)
        tensor = rng.choice(
            [
                lambda it: it.narrow(dim, start, length),  # noqa: B023
                lambda it: it.transpose(0, -1),
                lambda it: it[::2],
                lambda it: it.unsqueeze(0).expand(2, *it.shape),
                lambda it: it.chunk(3)[-1],
                lambda it: it.select(dim, start) if it.ndim > 1 else it,  # noqa: B023
                lambda it: (
                    it.view(-1, 2) if it.is_contiguous() and it.numel() % 2 == 0 else it
                ),
            ]
        )(tensor)
    return tensor


def random_use(rng, tensor):
    writes = [lambda it: it.mul_(0.5), lambda it: it.copy_(rows(it, *it.shape))]
    reads = [
        lambda it: it.clone(),
        lambda it: it.amax(-1),
        lambda it: it @ rows(it, it.shape[-1], 2),
        lambda it: rows(it, 3, it.shape[-2]) @ it if it.ndim > 1 else it.sum(),
        lambda it: it[torch.tensor([0, -1], device=it.device)],
        lambda it: it.half() + 1,
    ]
    return rng.choice(reads if 0 in tensor.stride() else reads + writes)(tensor).clone()


@pytest.mark.parametrize("seed", range(6))
def test_any_view_reads_and_writes_as_an_ordinary_one(device, seed):
    plain, ours = twins(
        holder((96, 200), (6, 40, 90), (20000,), (300, 300), (300, 300)), device, "60%"
    )
    rng = random.Random(seed)
    with torch.no_grad():
        for _ in range(60):
            index, case = rng.randrange(3), rng.random()
            wanted, got = (
                random_use(own := random.Random(case), random_view(own, model[index]))
                for model in (plain, ours)
            )
            assert_close(got, wanted)
    for got, wanted in zip(ours, plain):
        assert isinstance(got, OffloadedTensor) and torch.equal(got, wanted)
