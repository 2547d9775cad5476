"""Models on a GPU, whose tables stay in main memory. `test_like_dense.py` and
`test_input_devices.py` use one too, if there is one.
"""

import io
import os

import lightning
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from accelerate.state import AcceleratorState
from torch import nn

import ndtable as nt
import ndtable.torch as ntt
from support.ranks import Clicks, assert_as_one_process, on_ranks, outcome, train

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:::lightning", "ignore:::torch"),
]


def ints(values, device):
    return torch.tensor(values, dtype=torch.int64, device=device)


def embedding():
    return ntt.Embedding("int64", 3, seed=0)


class Scores(lightning.LightningModule):
    def __init__(self, fused=False):
        super().__init__()
        torch.manual_seed(0)
        kinds = {"user": "int64", "item": "int64"}
        self.features = ntt.EmbeddingCollection(kinds, 3, pool={"item": "sum"}, seed=0)
        self.head, self.fused = nn.Linear(6, 1), fused

    def forward(self, user, item):
        return {"loss": (self.head(self.features({"user": user, "item": item})) - 1).square().sum()}

    def training_step(self, batch):
        return self(**batch)["loss"]

    def configure_optimizers(self):
        sparse = ntt.Adagrad(self, 0.5, initial_accumulator_value=1)
        dense = torch.optim.SGD(ntt.dense_parameters(self), 0.05, fused=self.fused)
        return ntt.CombinedOptimizer(sparse, dense)

    def weights(self):
        vectors = [one.lookup(np.arange(9)) for one in self.features.collection.tables.values()]
        return torch.from_numpy(np.r_[*vectors]), self.head.weight.detach().float().cpu()


ROWS = [{"user": n % 5, "item": torch.tensor([n % 7, n % 3])} for n in range(24)]
BATCH = {"user": [1, 99], "item": [[1, 2], []]}


def with_lightning(folder, device, precision, fused):
    trainer = lightning.Trainer(
        accelerator=device,
        devices=1,
        precision={"fp16": "16-mixed", "bf16": "bf16-mixed", None: "32"}[precision],
        max_epochs=8,
        gradient_clip_val=None if fused else 0.5,
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model := Scores(fused), torch.utils.data.DataLoader(ROWS, 4, pin_memory=True))
    loaded = Scores.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.weights(), model.weights(), atol=0, rtol=0)
    return model


def with_transformers(folder, device, precision, fused):
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=device == "cpu",
        num_train_epochs=8,
        per_device_train_batch_size=4,
        max_grad_norm=0.5,
        save_steps=20,
        **{precision: True} if precision else {},
    )
    model = Scores(fused)
    optimizers, collate = (model.configure_optimizers(), None), torch.utils.data.default_collate
    try:
        transformers.Trainer(model, arguments, collate, ROWS, optimizers=optimizers).train()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # it would keep this device
    return model


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("precision", [None, "bf16", "fp16"])
@pytest.mark.parametrize("fit", [with_lightning, with_transformers])
def test_trainers(fit, precision, fused, tmp_path):
    model = fit(tmp_path / "gpu", "cuda", precision, fused)
    if precision is None:
        torch.testing.assert_close(model.weights(), fit(tmp_path, "cpu", None, fused).weights())
    batch = torch.utils.data.default_collate(ROWS)
    assert model.cpu()(**batch)["loss"] < Scores()(**batch)["loss"] / 50


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_tables_with_the_layers(fused):
    def trained(scales):
        model, scaler = Scores(fused).cuda(), torch.amp.GradScaler(enabled=scales)
        optimizer = model.configure_optimizers()
        for step in range(4):
            if step == 1 and not scales:
                continue
            optimizer.zero_grad()
            loss = model(ints([step, 2], "cuda"), ints([[1], [step]], "cuda"))["loss"]
            scaler.scale(loss * (1e38 if step == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return model.weights()

    torch.testing.assert_close(trained(True), trained(False))


def stepped(model):
    optimizer = model.configure_optimizers()
    model(**torch.utils.data.default_collate(ROWS))["loss"].backward()
    optimizer.step()
    return model


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("through", ["torch", "safetensors", "a copy"])
def test_a_state_loads_on_either_device(through, device, assign, tmp_path):
    state = (saved := stepped(Scores().cuda())).state_dict()
    if through == "torch":
        torch.save(state, file := io.BytesIO())
        state = torch.load(io.BytesIO(file.getvalue()), map_location=device)
    elif through == "safetensors":
        safetensors.torch.save_file(state, tmp_path / "model")
        state = safetensors.torch.load_file(tmp_path / "model", device)
    else:
        state = {name: one.to(device, copy=True) for name, one in state.items()}
    (loaded := Scores()).load_state_dict(state, assign=assign)
    assert {one.device.type for one in loaded.parameters()} == {device if assign else "cpu"}
    torch.testing.assert_close(loaded.weights(), saved.weights(), atol=0, rtol=0)


def test_a_pickled_model_loads_without_its_gpu():
    torch.save(saved := stepped(Scores().cuda()), file := io.BytesIO())
    for device in ("cpu", "cuda"):
        loaded = torch.load(io.BytesIO(file.getvalue()), device, weights_only=False)
        assert loaded.features(BATCH).device.type == device
        torch.testing.assert_close(loaded.weights(), saved.weights(), atol=0, rtol=0)


def test_the_gpu_may_be_the_default_device():
    with torch.device("cuda"):
        module = embedding()
        module(torch.tensor([1, 2])).sum().backward()
        nn.utils.clip_grad_norm_(module.parameters(), 100)
        ntt.SGD(module, torch.tensor(0.5)).step()
        (loaded := embedding()).load_state_dict(module.state_dict())
        static = ntt.to_static(loaded)
        torch.testing.assert_close(static(torch.tensor([1])), embedding()([1]) - 0.5)


def test_work_on_another_stream_is_waited_for():
    module, stream = embedding().cuda(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        keys, large = ints([0, 0], "cuda"), torch.ones(8192, 8192, device="cuda")
        keys += (large @ large)[0, :2].long()
        scales = (large @ large)[0, :3] / 8192
        (module(keys) * scales).sum().backward()
    ntt.SGD(module, 1).step()
    np.testing.assert_allclose(module.table[8192], embedding()(8192).detach() - 2, atol=1e-6)


def test_a_static_copy_runs_and_is_exported_on_the_gpu():
    model = stepped(Scores().cuda()).eval()
    batch = {"user": ints([1, 99], "cuda"), "item": ints([[1, 2], [0, 99]], "cuda")}
    static = ntt.to_static(model.features)
    assert {one.device.type for one in static.buffers()} == {"cuda"}
    for module in static, torch.export.export(static, (batch,)).module():
        torch.testing.assert_close(module(batch), model.features(batch))


def test_a_model_is_published_from_the_gpu_and_served_on_it(tmp_path):
    model = stepped(Scores().cuda()).eval()
    model.features.collection.publish(tmp_path / "model", arrays=model.head.state_dict())
    served = ntt.EmbeddingCollection.from_collection(nt.Replica(tmp_path / "model")).cuda()
    torch.testing.assert_close(served(BATCH), model.features(BATCH))


def test_compiled_layers_replay_cuda_graphs_around_a_lookup():
    eager, compiled = Scores().cuda(), Scores().cuda()
    compiled.compile(mode="reduce-overhead")
    for model in eager, compiled:
        optimizer = model.configure_optimizers()
        for batch in torch.utils.data.DataLoader(ROWS, 4):
            optimizer.zero_grad()
            model(batch["user"].cuda(), batch["item"].cuda())["loss"].backward()
            optimizer.step()
    torch.testing.assert_close(compiled.weights(), eager.weights())


def capture_a_lookup():
    module = embedding().cuda()
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        module([1])
    return True


def test_a_cuda_graph_cannot_capture_a_lookup(isolated):
    assert isolated(capture_a_lookup)


LOOPS = [
    {},
    {"clips": True, "scales": True},
    {"wrap": False, "passes": 3},
    {"passes": 3, "clips": True, "no_sync": True},
    {"options": {"find_unused_parameters": True, "gradient_as_bucket_view": True}},
]


def train_on_gpus(rank, size, backend, join):
    if torch.cuda.device_count() < size:  # NCCL lets ranks share a GPU only if it cannot tell
        os.environ["NCCL_HOSTID"] = f"host of rank {rank}"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(rank % torch.cuda.device_count())
    join(backend)
    return [outcome(train(Clicks(rank).cuda(), rank, size, range(10), **loop)) for loop in LOOPS]


@pytest.mark.ray
@pytest.mark.parametrize("backend", ["nccl", "gloo", "cpu:gloo,cuda:nccl"])
def test_ranks_on_gpus_give_what_one_process_does(backend):
    of_ranks = on_ranks(2, train_on_gpus, backend, backend=None)
    for loop, *together in zip(LOOPS, *of_ranks, strict=True):
        assert_as_one_process(together, outcome(train(Clicks(), 0, 1, range(10), **loop)))
