import copy
import io
from collections import defaultdict
from pathlib import Path

import offramp.torch
import pytest
import torch
from models import assert_close, stack, twins
from offramp.torch import SGD, AdamW, Budget, stats

RULES = {
    "adamw": (torch.optim.AdamW, AdamW, {"lr": 1e-2}),
    "maximize": (
        torch.optim.AdamW,
        AdamW,
        {"betas": (0.5, 0.9), "maximize": True, "fused": True},
    ),
    "descent": (torch.optim.SGD, SGD, {"lr": 0.1, "weight_decay": 0.1}),
    "nesterov": (torch.optim.SGD, SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
}
SHAPES = [(300, 400), (7,), (), (0, 3), (200, 300)]


def parameters(device, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in SHAPES]


def groups(each):
    return [{"params": each[:2], "weight_decay": 0.0}, {"params": each[2:]}]


def step(optimizer, seed, skipped=None):
    generator = torch.Generator().manual_seed(seed)
    each = [it for group in optimizer.param_groups for it in group["params"]]
    for index, parameter in enumerate(each):
        gradient = torch.randn(parameter.shape, generator=generator).bfloat16()
        is_due = parameter.requires_grad and index != skipped
        parameter.grad = (
            gradient.to(parameter.device, parameter.dtype) if is_due else None
        )
    optimizer.step()


def assert_all_close(got, wanted):
    for each in zip(got, wanted, strict=True):
        assert_close(*each, 1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_steps_are_torchs_under_a_schedule(device, rule):
    theirs, ours, settings = RULES[rule]
    wanted, got = parameters(device), parameters(device)
    for optimizer in (
        theirs(groups(wanted), **settings),
        ours(groups(got), **settings, budget="25%"),
    ):
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
        for seed in range(6):
            step(optimizer, seed, skipped=seed % 3)
            schedule.step()
    assert isinstance(optimizer, theirs)
    assert_all_close(got, wanted)
    now = stats(optimizer)
    assert now["peak_bytes"] <= now["budget_bytes"]
    assert (now["read_bytes"] > 0) == (rule != "descent")


@pytest.mark.parametrize("rule", RULES)
def test_state_goes_to_torch_and_back(device, rule):
    theirs, ours, settings = RULES[rule]
    wanted, got = parameters(device), parameters(device)
    reference, state = theirs(groups(wanted), **settings), None
    for seed, make in enumerate([ours, theirs, ours, ours, theirs]):
        optimizer = make(
            groups(got), **settings, **({"budget": "25%"} if make is ours else {})
        )
        if state:
            optimizer.load_state_dict(state)
        step(optimizer, seed, skipped=1 if seed == 0 else None)
        step(reference, seed, skipped=1 if seed == 0 else None)
        file = io.BytesIO()
        torch.save(optimizer.state_dict(), file)
        file.seek(0)
        state = torch.load(file)
    assert_all_close(got, wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_parameters_keep_a_master_copy_through_a_restart(device, dtype):
    got = parameters(device, dtype)
    exact = [it.detach().float().requires_grad_() for it in got]
    reference, optimizer = AdamW(exact, lr=1e-4), AdamW(got, lr=1e-4, budget="25%")
    for seed in range(8):
        state, optimizer = optimizer.state_dict(), AdamW(got, budget="25%")
        optimizer.load_state_dict(state)
        step(optimizer, seed), step(reference, seed)
    assert all(torch.equal(it, master.to(dtype)) for it, master in zip(got, exact))


def golden_run():
    each = [
        torch.ones(3, dtype=it, requires_grad=True)
        for it in (torch.float32, torch.bfloat16)
    ]
    optimizer = AdamW(each, lr=0.01)
    for parameter in each:
        parameter.grad = torch.tensor([1, -2, 0.5], dtype=parameter.dtype)
    optimizer.step(), optimizer.step()
    return each, optimizer


def test_the_first_state_dict_loads_whole_and_is_reproduced():
    golden = torch.load(Path(__file__).with_name("state-dict-v1.pt"))
    each, optimizer = golden_run()
    restored = AdamW(each)
    restored.load_state_dict(golden)
    assert "master" in golden["state"][1] and restored.param_groups[0]["lr"] == 0.01
    for made in (optimizer, restored):
        torch.testing.assert_close(
            made.state_dict()["state"], golden["state"], rtol=0, atol=0
        )


def test_parameters_can_be_added_thawed_and_strided(device):
    results = []
    for make in (torch.optim.AdamW, lambda each: AdamW(each, budget="300KiB")):
        each = parameters(device)
        each[4] = each[4].detach().T.requires_grad_()
        each[0].requires_grad_(False)
        optimizer = make(each[:2])
        step(optimizer, 0)
        optimizer.add_param_group({"params": each[2:], "lr": 0.1})
        step(optimizer, 1)
        each[0].requires_grad_(True)
        step(optimizer, 2)
        each, optimizer = copy.deepcopy((each, optimizer))
        step(optimizer, 3)
        results.append(each)
    assert_all_close(results[1], results[0])


def test_state_can_be_read_changed_and_reset_between_steps(device):
    def halve(optimizer, each):
        assert len(optimizer.state) == len(each) and each[0] in optimizer.state
        for entry in optimizer.state.values():
            entry["exp_avg"].mul_(0.5)

    changes = [
        halve,
        lambda optimizer, each: optimizer.state[each[0]]["exp_avg_sq"].add_(1),
        lambda optimizer, each: optimizer.state.pop(each[4]),
        lambda optimizer, each: optimizer.state.clear(),
        lambda optimizer, each: setattr(optimizer, "state", defaultdict(dict)),
        lambda optimizer, each: None,
    ]
    results = []
    for make in (torch.optim.AdamW, lambda each, lr: AdamW(each, lr, budget="25%")):
        results.append(parameters(device))
        optimizer = make(results[-1], 0.1)
        for seed, change in enumerate(changes):
            step(optimizer, seed)
            change(optimizer, results[-1])
    assert_all_close(results[1], results[0])


def test_scaling_and_clipping_skip_an_overflow(device):
    models, values = [stack(2).to(device)], torch.randn(4, 256, device=device)
    models.append(copy.deepcopy(models[0]))
    for model, make in zip(models, (torch.optim.AdamW, AdamW)):
        optimizer = make(model.parameters(), eps=1e-4, fused=True)
        scaler = torch.amp.GradScaler(device)
        for factor, clips in (
            (1, True),
            (torch.inf, True),
            (1, False),
            (torch.inf, False),
        ):
            optimizer.zero_grad()
            scaler.scale(model(values).square().sum() * factor).backward()
            if clips:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer), scaler.update()
        assert optimizer.state_dict()["state"][0]["step"] == 2
    assert_all_close(models[1].parameters(), models[0].parameters())


def test_a_closure_runs_and_autograd_sees_the_step(device):
    weight = torch.ones(3, device=device, requires_grad=True)
    optimizer, stale = SGD([weight], lr=0.5), (weight * weight).sum()

    def closure():
        loss = weight.sum()
        loss.backward()
        return loss

    assert optimizer.step(closure) == 3 and weight.tolist() == [0.5] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_it_shares_a_budget_with_a_frozen_model(device):
    shared = Budget("1MiB", device=device, host_budget="1MiB")
    values, results = torch.randn(4, 256, device=device), []
    makers = (torch.optim.AdamW, lambda each: AdamW(each, budget=shared))
    for base, make in zip(twins(stack().requires_grad_(False), device, shared), makers):
        torch.manual_seed(1)
        model = torch.nn.Sequential(stack(2).to(device), base)
        optimizer = make(model.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            model(values).sum().backward()
            optimizer.step()
        results.append(model(values))
    assert_close(results[1], results[0], 1e-3)
    assert stats(optimizer)["peak_bytes"] <= 1 << 20


def test_what_it_cannot_do_is_named(device):
    each = parameters(device)
    with pytest.raises(offramp.UnsupportedError, match="amsgrad"):
        AdamW(each, amsgrad=True)
    with pytest.raises(offramp.UnsupportedError, match="dampening"):
        SGD(each, momentum=0.9, dampening=0.1)
    with pytest.raises(offramp.UnsupportedError, match="float64"):
        step(AdamW(parameters(device, torch.float64)), 0)
    with pytest.raises(offramp.BudgetTooSmallError, match="smallest that works"):
        step(AdamW(each, budget=1000), 0)
    with pytest.raises(offramp.InvalidRequestError, match="shares memory"):
        step(AdamW([each[0], each[0].detach()[3].requires_grad_()]), 0)
    optimizer = AdamW(each)
    step(optimizer, 0)
    with pytest.raises(offramp.InvalidRequestError, match="has the shape"):
        AdamW(each[::-1]).load_state_dict(optimizer.state_dict())
    with pytest.raises(offramp.InvalidRequestError, match="not SGD's"):
        SGD(each).load_state_dict(optimizer.state_dict())
