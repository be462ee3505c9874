"""stacks.py STACK FOLDER: trains a tiny model with Lightning, Accelerate or Trainer, and knows nothing of collectives.

Rank 0 saves the weights in FOLDER/weights.json, with the package that its process group came from.
"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

STACK, FOLDER = sys.argv[1], Path(sys.argv[2])
torch.manual_seed(0)
SAMPLES = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(64, 8)]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.layers(x), labels)}


def lightning(network):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network

        def training_step(self, batch):
            return self.network(**batch)

        def validation_step(self, batch):
            self.log("rank", float(self.global_rank), sync_dist=True, batch_size=4)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.05)

    options = {"logger": False, "enable_progress_bar": False, "default_root_dir": FOLDER}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, **options)
    trainer.fit(Module(), DataLoader(SAMPLES, 4, shuffle=True), DataLoader(SAMPLES[:16], 4))
    assert trainer.callback_metrics["rank"] == 0.5


def accelerate(network):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    model, optimizer, batches = accelerator.prepare(network, optimizer, DataLoader(SAMPLES, 4, shuffle=True))
    for _ in range(3):
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(loss := model(**batch)["loss"])
            optimizer.step()
    assert accelerator.gather(loss.detach()).shape == (2,)
    accelerator.save_state(FOLDER / "state")


def trainer(network):
    from transformers import Trainer, TrainingArguments

    options = {"per_device_train_batch_size": 4, "learning_rate": 0.01, "disable_tqdm": True, "report_to": []}
    arguments = TrainingArguments(FOLDER, use_cpu=True, num_train_epochs=3, eval_strategy="epoch", **options)
    Trainer(network, arguments, train_dataset=SAMPLES, eval_dataset=SAMPLES[:16]).train()


network = Network()
before = nn.utils.parameters_to_vector(network.parameters()).detach()
{"lightning": lightning, "accelerate": accelerate, "trainer": trainer}[STACK](network)
weights = nn.utils.parameters_to_vector(network.parameters()).detach()
assert dist.get_world_size() == 2 and dist.get_backend() == "gloo" and not torch.allclose(weights, before)
dist.barrier()
if dist.get_rank() == 0:
    package = type(dist.group.WORLD).__module__.partition(".")[0]
    (FOLDER / "weights.json").write_text(json.dumps([package, weights.tolist()]))
dist.destroy_process_group()
