import torch
from lightning.pytorch import LightningModule, Trainer

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.callbacks.checkpoints import CheckpointCallback, newest_checkpoint
from budgetlm.callbacks.signals import SignalCallback

budget = BudgetCallback(minutes=2)


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, x):
        self.optimizers().param_groups[0]["lr"] = 0.1 * (1 - budget.progress)  # 0 at the deadline
        return (self.layer(x) - 3 * x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


callbacks = [SignalCallback(), budget, CheckpointCallback("checkpoints", budget=budget)]
trainer = Trainer(max_epochs=-1, enable_checkpointing=False, logger=False, callbacks=callbacks)
loader = torch.utils.data.DataLoader(torch.randn(256, 1), batch_size=32)
trainer.fit(Line(), loader, ckpt_path=newest_checkpoint("checkpoints"))
