"""The modules in Lightning and in Hugging Face Transformers."""

import accelerate
import lightning
import pytest
import safetensors.torch
import torch
import transformers
from lightning.pytorch.callbacks import BaseFinetuning
from torch import nn

import ndtable.torch as ntt

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:::lightning")]

KEYS = torch.tensor([[1, 2], [2, 3]])


class Towers(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (
            ntt.Embedding("int64", 2, seed=0, init_scale=0) for _ in range(3)
        )

    def training_step(self, keys):
        return (self.first(keys) + self.second(keys) + self.third(keys)).sum()

    def configure_optimizers(self):
        return ntt.SGD(self.first, 1)


class UnfreezeAfterAnEpoch(BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze([model.second, model.third])

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group([model.second, model.third], optimizer, lr=0.5)


def fit(model, folder, epochs, callbacks=(), checkpoint=None, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=list(callbacks),
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        **options,
    )
    trainer.fit(model, torch.utils.data.DataLoader(KEYS, batch_size=2), ckpt_path=checkpoint)
    return trainer


def test_lightning_unfreezes_tables(tmp_path):
    fit(model := Towers(), tmp_path, 3, [UnfreezeAfterAnEpoch()])
    assert [module.table[1].tolist() for module in model.children()] == [
        [-3, -3],
        [-1, -1],
        [-1, -1],
    ]


def test_lightning_clips_saves_and_resumes(tmp_path):
    options = {"gradient_clip_val": 0.5, "gradient_clip_algorithm": "value"}
    path = fit(Towers(), tmp_path, 2, **options).checkpoint_callback.best_model_path
    assert Towers.load_from_checkpoint(path).first.table[2].tolist() == [-1, -1]
    fit(model := Towers(), tmp_path, 3, checkpoint=path, **options)
    assert model.first.table[2].tolist() == [-1.5, -1.5]


class Config(transformers.PreTrainedConfig):
    model_type = "ndtable-test"


class Pretrained(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.words = ntt.Embedding("int64", 2)
        self.bags = ntt.EmbeddingBag.from_table(self.words.table)
        self.head = nn.Linear(2, 1)
        self.post_init()

    def _init_weights(self, module):
        for parameter in module.parameters(recurse=False):
            nn.init.normal_(parameter)

    def forward(self, keys):
        return self.head(self.words(keys[:, 0]) * self.bags(keys))


class Extended(Pretrained):
    def __init__(self, config):
        super().__init__(config)
        self.more = ntt.Embedding("str", 2)
        self.post_init()


def train(model):
    model.train().zero_grad()
    model(KEYS).sum().backward()
    ntt.Adam(model, 0.1).step()
    return model


def test_transformers_saves_and_loads(tmp_path):
    (saved := train(Pretrained(Config()))).save_pretrained(tmp_path)
    loaded = Pretrained.from_pretrained(tmp_path)
    assert loaded.words.table is loaded.bags.table and len(list(loaded.parameters())) == 3
    assert torch.equal(loaded(KEYS), saved(KEYS))
    assert torch.equal(train(loaded)(KEYS), train(saved)(KEYS))


def test_transformers_loads_in_another_dtype_and_beside_a_new_table(tmp_path):
    train(Pretrained(Config())).save_pretrained(tmp_path)
    loaded = Extended.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert loaded(KEYS).dtype == loaded.more(["oak"]).dtype == torch.bfloat16
    assert (len(loaded.words.table), len(loaded.more.table)) == (3, 0)


def test_transformers_loads_what_the_first_release_saved(tmp_path):
    (saved := train(Pretrained(Config()))).config.save_pretrained(tmp_path)
    state = {f"head.{name}": value for name, value in saved.head.state_dict().items()}
    state |= {f"{name}.table": saved.words.get_extra_state() for name in ("words", "bags")}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    loaded = Pretrained.from_pretrained(tmp_path, key_mapping={r"\.table$": "._extra_state"})
    assert torch.equal(loaded(KEYS), saved(KEYS))


def test_accelerate_builds_a_model_without_weights():
    saved = train(Pretrained(Config()))
    with accelerate.init_empty_weights():
        loaded = Pretrained(Config())
    loaded.load_state_dict(saved.state_dict(), assign=True)
    assert torch.equal(train(loaded)(KEYS), train(saved)(KEYS))
