"""What people do to a weight besides computing with it gives the right result, or a clear error."""

import copy
import io
import pickle
import random
import threading

import offramp
import pytest
import safetensors.torch
import torch
from models import assert_close, stack, streamed, twins
from offramp.torch import Budget, OffloadedTensor, offload, stats
from torch import nn


@pytest.fixture
def pair(device):
    return twins(stack(), device)


def assert_alike(ours, plain, share=1e-4):
    first = next(plain.parameters())
    values = torch.randn(3, 256).to(first.device, first.dtype)
    assert_close(ours(values), plain(values), share)


def test_a_view_that_is_kept_stays_its_own_weight(pair):
    plain, ours = pair
    views = [ours[0].weight.T, ours[0].weight.data[5], ours[0].weight.detach().view(-1)]
    for _ in range(3):
        assert_alike(ours, plain)
    wanted = plain[0].weight
    assert all(map(torch.equal, views, [wanted.T, wanted[5], wanted.view(-1)]))
    del ours, pair
    assert views[1].tolist() == wanted[5].tolist()


def test_writes_last_and_leave_copies_alone(pair):
    plain, ours = pair
    view, cast, twin = (
        ours[1].weight.detach()[0],
        ours[1].weight.double(),
        copy.deepcopy(ours),
    )
    before = copy.deepcopy(plain)
    for model in pair:
        torch.manual_seed(1)
        with torch.no_grad():
            model[1].weight.mul_(2)
            model[2].weight[3:5] = 1
            torch.add(model[3].weight, 0.01, out=model[3].weight)
        model[4].weight.data += 0.01
        model[5].weight.data = torch.eye(256, device=model[5].weight.device)
        nn.init.kaiming_uniform_(model[6].weight)
    for _ in range(3):
        assert_alike(ours, plain)
    assert len(streamed(ours)) == 8
    assert torch.equal(view, plain[1].weight[0])
    assert torch.equal(cast, before[1].weight.double())
    assert_alike(twin, before)


def test_autograd_notices_a_write_to_a_saved_weight(pair, device):
    _, ours = pair
    loss = ours(torch.ones(1, 256, device=device)).sum()
    with torch.no_grad():
        ours[3].weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_change_of_type_stays_offloaded(pair, device):
    plain, ours = pair
    assert ours.to(device).to(torch.float32) is ours
    for dtype, share in ((torch.bfloat16, 0.02), (torch.float64, 1e-9)):
        assert_alike(ours.to(dtype), plain.to(dtype), share)
        assert len(streamed(ours)) == 8 and ours[0].weight.dtype == dtype


def test_a_move_to_another_device_is_refused(pair):
    plain, ours = pair
    with pytest.raises(offramp.UnsupportedError, match="cannot move to meta"):
        ours[0].weight.data = torch.empty(256, 256, device="meta")
    assert_alike(ours, plain)


def test_state_dicts_go_both_ways(pair, device):
    plain, ours = pair
    other = stack().to(device)
    other.load_state_dict(ours.state_dict())
    assert_alike(other, plain)
    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    file.seek(0)
    for name, tensor in torch.load(file).items():
        assert type(tensor) is torch.Tensor
        assert torch.equal(tensor.to(device), plain.state_dict()[name])
    assert_alike(pickle.loads(pickle.dumps(ours)).to(device), plain)
    other = stack().to(device)
    ours.load_state_dict(other.state_dict())
    assert len(streamed(ours)) == 8
    assert_alike(ours, other)


def test_nothing_gets_a_pointer(pair):
    plain, ours = pair
    weight = ours[0].weight.detach()
    for use in (
        lambda: int(weight.data_ptr()),
        lambda: weight.data_ptr() % 16,
        weight.untyped_storage,
        lambda: torch.from_dlpack(weight),
        lambda: weight.view(torch.uint8),
        lambda: weight.resize_(3),
        lambda: setattr(plain[1].weight, "data", weight),
        lambda: torch.empty(0, device=weight.device).set_(weight),
    ):
        with pytest.raises(offramp.UnsupportedError, match="'0.weight'"):
            use()
    array = weight.cpu().numpy()
    assert (array == plain[0].weight.detach().cpu().numpy()).all()
    assert (
        "0.weight" in repr(weight)
        and f"{weight[0, 0]:.3f}" == f"{plain[0].weight[0, 0]:.3f}"
    )


def test_addresses_compare_and_safetensors_saves(pair, tmp_path):
    plain, ours = pair
    weight = ours[0].weight
    assert weight.data_ptr() == weight.T.data_ptr() == copy.copy(weight).data_ptr()
    assert len({it.data_ptr() for it in (weight, weight[1], ours[1].weight)}) == 3
    safetensors.torch.save_file(ours.state_dict(), tmp_path / "file")
    for name, tensor in safetensors.torch.load_file(tmp_path / "file").items():
        assert torch.equal(tensor, plain.state_dict()[name].cpu())


def test_parametrizations_can_be_added(pair):
    for model in pair:
        torch.manual_seed(1)
        nn.utils.parametrizations.spectral_norm(model[1])
    assert_alike(pair[1], pair[0])


@pytest.mark.parametrize("is_viewed", [False, True])
def test_hooks_and_ties_from_before_stay(device, is_viewed):
    model, calls = stack().to(device), []
    model[0].weight.register_hook(lambda gradient: gradient * 0)
    model[0].weight.register_post_accumulate_grad_hook(calls.append)
    model[2].weight.data, model[2].bias.data = model[1].weight.data, model[1].bias.data
    optimizer = torch.optim.SGD(model.parameters())
    view = model[0].weight.T if is_viewed else None
    offload(model, budget="25%", device=device)
    model(torch.ones(256, device=device)).sum().backward()
    assert not model[0].weight.grad.any() and len(calls) == 1
    with torch.no_grad():
        assert not model[1].weight.zero_().any() and not model[2].weight.any()
        assert not model[1].bias.zero_().any() and not model[2].bias.any()
    if view is None:
        optimizer.step()
        assert model[7].weight.grad.any()
    else:
        with pytest.raises(offramp.InvalidRequestError, match="'0.weight' from before"):
            optimizer.step()


def test_threads_write_their_own_rows(pair):
    plain, ours = pair

    def add(row):
        for _ in range(10):
            ours[0].weight.data[row].add_(1)

    threads = [threading.Thread(target=add, args=[row]) for row in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert_close(ours[0].weight[:2].clone(), plain[0].weight[:2] + 10)


def test_autocast_keeps_no_copy_of_the_model(pair, device):
    values, saved, results = (
        torch.randn(3, 256, device=device, requires_grad=True),
        [],
        [],
    )
    for model in pair:
        saved.clear()
        with (
            torch.autocast(device, torch.bfloat16),
            torch.autograd.graph.saved_tensors_hooks(
                lambda it: saved.append(it) or it, lambda it: it
            ),
        ):
            loss = model(values).sum()
        results.append(torch.autograd.grad(loss, values)[0])
    assert sum(isinstance(it, OffloadedTensor) for it in saved) == 8
    assert_close(results[1], results[0], 0.03)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiling_gives_the_right_result(pair, backend, recwarn):
    plain, ours = pair
    torch.compiler.reset()
    compiled = torch.compile(nn.Sequential(ours, nn.Tanh(), ours), backend=backend)
    for _ in range(2):
        assert_alike(compiled, nn.Sequential(plain, nn.Tanh(), plain))
        with torch.no_grad():
            assert_alike(compiled, nn.Sequential(plain, nn.Tanh(), plain))
    assert len(streamed(ours)) == 8
    assert not [it for it in recwarn if "offramp._native" in str(it.message)]


def test_a_whole_graph_cannot_be_compiled(pair, device):
    torch.compiler.reset()
    with pytest.raises(Exception, match="[Oo]ffloaded"):
        torch.compile(pair[1], backend="eager", fullgraph=True)(
            torch.ones(1, 256, device=device)
        )


def test_threads_share_a_model(device):
    plain, ours = twins(
        nn.ModuleList([stack(), nn.LayerNorm((64, 256))]), device, "40%"
    )
    inputs, results = torch.randn(4, 64, 256, device=device), {}

    def run(model, index):
        return model[1](model[0](inputs[index])) * model[0][index].weight.std()

    def work(index):
        results[index] = [run(ours, index) for _ in range(10)]

    threads = [threading.Thread(target=work, args=[index]) for index in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for index in range(4):
        for result in results[index]:
            assert_close(result, run(plain, index))


def test_layers_can_be_skipped_repeated_and_reordered_after_a_plan(pair, device):
    rng, values = random.Random(0), torch.randn(3, 256, device=device)
    for _ in range(20):
        order = rng.choices(range(8), k=rng.randrange(1, 12))
        for _ in range(rng.randrange(1, 5)):
            wanted, got = (
                nn.Sequential(*(model[it] for it in order))(values) for model in pair
            )
            assert_close(got, wanted)
    assert stats(pair[1])["planned_passes"] > 0


def test_a_new_thread_takes_the_plan_over(pair):
    plain, ours = pair
    for _ in range(4):
        assert_alike(ours, plain)
    before = stats(ours)["planned_passes"]
    for _ in range(5):
        thread = threading.Thread(target=assert_alike, args=[ours, plain])
        thread.start(), thread.join()
    assert stats(ours)["planned_passes"] >= before + 5


def test_models_come_and_go_on_a_shared_budget(device):
    shared = Budget("1MiB", device=device)
    (first, a), (second, b) = (twins(stack(), device, shared) for _ in range(2))
    for _ in range(6):
        assert_alike(a, first), assert_alike(b, second)
    now = stats(shared)
    assert now["peak_bytes"] <= 1 << 20 and now["planned_passes"] > 0
    del a
    assert stats(b)["offloaded_bytes"] == now["offloaded_bytes"] // 2
    assert_alike(b, second)


def test_a_parameter_keeps_its_identity_and_attributes(device):
    model = stack()
    weight, model[0].weight.note = model[0].weight, "kept"
    model[1].weight = weight
    assert offload(model, budget="25%", device=device) is model
    assert model[0].weight is model[1].weight is weight and weight.note == "kept"
    assert isinstance(weight, nn.Parameter) and isinstance(weight, OffloadedTensor)


@pytest.mark.parametrize("budget", ["lots", -1, 0.25, True, "25 percent", [1]])
def test_a_budget_that_is_none_is_named(budget):
    model = stack(2)
    with pytest.raises(offramp.InvalidRequestError, match="not a budget"):
        offload(model, budget=budget)
    assert not streamed(model)


def test_other_mistakes_are_named(pair):
    with pytest.raises(offramp.InvalidRequestError, match="offloaded already"):
        offload(pair[1], budget="25%")
    with pytest.raises(offramp.InvalidRequestError, match="no values yet"):
        offload(nn.Linear(4, 4, device="meta"), budget="25%")
    with pytest.raises(offramp.DeviceError, match='no "cuda:99"'):
        offload(stack(1), device="cuda:99")
    with pytest.raises(offramp.InvalidRequestError, match="not been offloaded"):
        stats(pair[0])
    with pytest.raises(offramp.InvalidRequestError, match="not a share"):
        Budget("25%")
    with pytest.raises(offramp.NoSpaceError, match="does not fit"):
        Budget("900TiB", device="cpu")
