"""One rank in this process, stopped after every step of its training, so that no place in an epoch is missed."""

import json
import os
import random
import shutil
import signal
import sys

import lightning.pytorch as pl
import numpy
import pytest
import torch
import train_huggingface
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from cede_training import distributed, huggingface
from cede_training._directory import Directory, rank_file
from cede_training.distributed import batches
from cede_training.lightning import SaveOnRequest

DATA = torch.linspace(-1, 1, 8).unsqueeze(1)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


class Stateful:
    """A loader that keeps its own place."""

    def __init__(self):
        self.taken = 0

    def __len__(self):
        return 4

    def __iter__(self):
        while self.taken < 4:
            self.taken += 1
            yield DATA[2 * self.taken - 2 : 2 * self.taken]
        self.taken = 0

    def state_dict(self):
        return {"taken": self.taken}

    def load_state_dict(self, state):
        self.taken = state["taken"]


LOADERS = {
    "shuffled": lambda: DataLoader(DATA, 2, shuffle=True),
    "with_a_worker": lambda: DataLoader(DATA, 2, shuffle=True, num_workers=1),
    "own_generator": lambda: DataLoader(DATA, 2, shuffle=True, generator=torch.Generator().manual_seed(3)),
    "by_epoch": lambda: DataLoader(DATA, 2, sampler=DistributedSampler(DATA, 1, 0)),
    "stream": lambda: DataLoader(Stream(), 2),
    "stateful": Stateful,
}


@pytest.fixture
def enter_cede(stand_in, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def enter():
        for name in ("CEDE_URL", "CEDE_WORKLOAD", "CEDE_TOKEN_FILE"):
            monkeypatch.setenv(name, stand_in.environment[name])

    handler = signal.getsignal(signal.SIGTERM)
    yield enter
    signal.signal(signal.SIGTERM, handler)


def sigterm():
    assert callable(signal.getsignal(signal.SIGTERM))
    signal.raise_signal(signal.SIGTERM)


def check_stopping_changes_nothing(train, enter_cede, stand_in, least_stops):
    expected = train(lambda: None)
    assert not os.path.exists("checkpoints") or not os.listdir("checkpoints")
    enter_cede()
    for stops in range(30):
        # Each turn stands for a new process.
        distributed._used_directories.clear()
        try:
            assert train(sigterm) == expected
            assert stops >= least_stops
            break
        except SystemExit as stop:
            assert stop.code == 143
    else:
        pytest.fail("the training never ends")
    saved = [report["step"] for report in stand_in.checkpoints]
    restored = [report["step"] for report in stand_in.restores]
    assert restored == [0, *saved][: len(restored)] and len(restored) >= least_stops


def loss(model, batch):
    noise = torch.rand(()) + random.random() + numpy.random.rand()
    return (model(batch) - batch.sin() * noise).square().mean()


@pytest.mark.parametrize(("loader", "accumulate"), [*((name, 1) for name in LOADERS), ("shuffled", 3)])
def test_a_plain_loop(enter_cede, stand_in, loader, accumulate):
    def train(after_step):
        pl.seed_everything(0)
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        parts = {"model": model, "optimizer": optimizer}
        for step, batch in batches(LOADERS[loader](), "checkpoints", epochs=3, accumulate=accumulate, **parts):
            loss(model, batch).backward()
            if (step + 1) % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
            after_step()
        return [weight.tolist() for weight in model.parameters()]

    check_stopping_changes_nothing(train, enter_cede, stand_in, 12 // accumulate)
    assert os.listdir("checkpoints") == ["step-12"]


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_second_call_with_the_same_directory_is_refused(enter_cede, tmp_path, is_inside):
    if is_inside:
        enter_cede()
    options = {"save_every": 4, "model": torch.nn.Linear(1, 1)}
    assert len(list(batches(range(10), "checkpoints", **options))) == 10
    (tmp_path / "link").symlink_to("checkpoints")
    for same in ("checkpoints", tmp_path / "checkpoints", "link"):
        with pytest.raises(ValueError, match="epochs="):
            batches(range(10), same, **options)
    assert len(list(batches(range(10), "another", **options))) == 10


@pytest.mark.parametrize("kind", ["shuffled", "stateful"])
def test_work_at_the_end_of_an_epoch_is_done_once(enter_cede, stand_in, kind):
    validated = []

    def train(after_step):
        pl.seed_everything(0)
        loader, model = LOADERS[kind](), torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        for step, batch in batches(loader, "checkpoints", epochs=3, **parts):
            optimizer.zero_grad()
            loss(model, batch).backward()
            optimizer.step()
            after_step()
            if (step + 1) % len(loader) == 0:
                validated.append((step // len(loader), loss(model, DATA).item()))
                scheduler.step()
        return [weight.tolist() for weight in model.parameters()]

    check_stopping_changes_nothing(train, enter_cede, stand_in, 12)
    outside, inside = validated[:3], validated[3:]
    assert inside == outside and [epoch for epoch, _ in inside] == [0, 1, 2]


def test_a_save_removes_only_checkpoints_of_lower_steps(tmp_path):
    for step in (42, 5, 12):
        with Directory(tmp_path).writing(step) as draft:
            rank_file(draft, 0).touch()
    assert sorted(os.listdir(tmp_path)) == ["step-12", "step-42"]


class Model(pl.LightningModule):
    def __init__(self, after_step):
        super().__init__()
        self.after_step, self.line = after_step, torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.after_step()
        return loss(self.line, batch)

    def validation_step(self, batch):
        loss(self.line, batch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def fit(after_step, loader="shuffled", save_every=0, ckpt_path=None, **options):
    pl.seed_everything(0)
    model = Model(after_step)
    callback = SaveOnRequest("checkpoints", save_every=save_every)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=3, callbacks=[callback], **quiet, **options)
    trainer.fit(model, LOADERS[loader](), DataLoader(DATA, 8), ckpt_path=ckpt_path)
    return [weight.tolist() for weight in model.parameters()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        *({"loader": name} for name in LOADERS),
        {"accumulate_grad_batches": 2},
        {"val_check_interval": 2},
        {"limit_train_batches": 1, "limit_val_batches": 0},
        {"max_steps": 10},
        {"plugins": [pl.plugins.AsyncCheckpointIO()]},
    ],
    ids=lambda options: options.get("loader", next(iter(options))),
)
def test_lightning(enter_cede, stand_in, options):
    check_stopping_changes_nothing(lambda after_step: fit(after_step, **options), enter_cede, stand_in, 2)


@pytest.mark.filterwarnings("ignore")
def test_checkpoints_are_made_unasked_if_save_every_says_so(enter_cede, stand_in):
    enter_cede()
    fit(lambda: None, save_every=5)
    assert len(list(batches(range(7), "plain", save_every=3, model=torch.nn.Linear(1, 1)))) == 7
    assert [report["step"] for report in stand_in.checkpoints] == [5, 10, 3, 6]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("given", "own", "modified"), [(2, 6, 2**32), (6, 2, 0), (None, 6, None)])
def test_lightning_resumes_from_the_higher_step_whatever_the_file_times(enter_cede, stand_in, given, own, modified):
    enter_cede()
    if given:
        fit(lambda: None, save_every=given, max_steps=given)
        shutil.copy(f"checkpoints/step-{given}/trainer.ckpt", "start.ckpt")
        os.utime("start.ckpt", (modified, modified))
        shutil.rmtree("checkpoints")
    fit(lambda: None, save_every=own, max_steps=own)
    fit(lambda: None, save_every=1, max_steps=7, ckpt_path="start.ckpt")
    assert stand_in.restores[-1] == {"step": 6}
    assert os.listdir("checkpoints") == ["step-7"]


def hugging_face_trainer(monkeypatch, **arguments):
    monkeypatch.setattr(sys, "argv", ["train", "checkpoints", "--step-seconds=0", "--epochs=3"])
    trainer = train_huggingface.make_trainer()
    trainer.train_dataset, trainer.eval_dataset = trainer.train_dataset[:16], trainer.train_dataset[:4]
    for name, value in {"dataloader_num_workers": 0, **arguments}.items():
        setattr(trainer.args, name, value)
    return trainer


@pytest.mark.parametrize(
    "arguments",
    [{"save_total_limit": 1}, {"max_steps": 6, "lr_scheduler_type": "constant"}, {"gradient_accumulation_steps": 2}],
    ids=lambda arguments: next(iter(arguments)),
)
def test_hugging_face(enter_cede, stand_in, monkeypatch, arguments):
    def train(after_step):
        trainer = hugging_face_trainer(monkeypatch, **arguments)
        last = trainer.args.max_steps if trainer.args.max_steps > 0 else 12

        class Stop(train_huggingface.TrainerCallback):
            def on_step_end(self, args, state, control, **kwargs):
                if state.global_step <= last:
                    after_step()

        trainer.add_callback(Stop)
        trainer.train(resume_from_checkpoint=huggingface.attach(trainer))
        return [weight.tolist() for weight in trainer.model.parameters()]

    check_stopping_changes_nothing(train, enter_cede, stand_in, 6)


def test_an_evaluation_does_not_overrule_a_save(enter_cede, stand_in, monkeypatch):
    enter_cede()
    best = {"save_strategy": "best", "metric_for_best_model": "constant", "greater_is_better": True}
    trainer = hugging_face_trainer(monkeypatch, eval_strategy="steps", eval_steps=1, **best)
    trainer.compute_metrics = lambda predictions: {"constant": 1}

    class Stop(train_huggingface.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 3:
                sigterm()

    trainer.add_callback(Stop)
    with pytest.raises(SystemExit):
        trainer.train(resume_from_checkpoint=huggingface.attach(trainer))
    assert stand_in.checkpoints[-1]["step"] == 4


def test_hugging_face_resumes_from_the_highest_step_whatever_the_file_times(enter_cede, monkeypatch):
    trainer = hugging_face_trainer(monkeypatch, save_strategy="steps", save_steps=6)
    trainer.train()
    os.utime("checkpoints/checkpoint-12", (0, 0))
    enter_cede()
    assert huggingface.attach(trainer) == "checkpoints/checkpoint-12"


def test_hugging_face_checkpoints_that_are_incomplete_are_set_aside(enter_cede, monkeypatch, tmp_path):
    trainer = hugging_face_trainer(monkeypatch, save_strategy="steps", save_steps=3)
    trainer.train()
    directory = tmp_path / "checkpoints"
    (directory / "checkpoint-12/checkpoint-is-incomplete.txt").touch()
    (directory / "checkpoint-9/trainer_state.json").write_text(json.dumps({"global_step": 9})[:-1])
    os.truncate(directory / "checkpoint-6/optimizer.pt", 100)
    enter_cede()
    assert huggingface.attach(trainer) == "checkpoints/checkpoint-3"
    assert sorted(os.listdir(directory)) == ["checkpoint-3", *(f"incomplete-checkpoint-{n}" for n in (12, 6, 9))]


@pytest.mark.parametrize(
    ("directory", "options", "fix"),
    [
        ("checkpoints", {}, "name the parts"),
        ("checkpoints", {"model": {}}, "pass the object"),
        ("checkpoints", {"model": Stateful(), "accumulate": 0}, "give the number of batches"),
        ("checkpoints", {"model": Stateful(), "save_every": -1}, "give a number of steps"),
        ("s3://bucket", {"model": Stateful()}, "give a directory"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix(directory, options, fix):
    with pytest.raises((ValueError, TypeError), match=fix):
        batches(range(3), directory, **options)
