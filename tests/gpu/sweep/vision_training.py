"""torchvision's operators, timm's models and a Lightning fit."""

import lightning
import timm
import timm.data.loader
import timm.utils
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from parts import part, run_parts
from torch.utils.data import DataLoader, TensorDataset
from torchvision import ops
from torchvision.transforms import v2


def images():
    return torch.rand(2, 3, 32, 32, device="cuda")


@part
def detection_operators():
    corners = torch.rand(20, 2, device="cuda") * 16
    boxes = torch.cat([corners, corners + 8], 1)
    kept = boxes[ops.nms(boxes, torch.rand(20, device="cuda"), 0.5)]
    ops.roi_align(images().requires_grad_(), [kept, kept], 3).sum().backward()
    ops.DeformConv2d(3, 4, 3).cuda()(images(), torch.randn(2, 18, 30, 30, device="cuda")).sum().backward()


@part
def augmentations():
    steps = [v2.RandomResizedCrop(24), v2.ColorJitter(0.2, 0.2, 0.2, 0.1), v2.RandomRotation(20), v2.GaussianBlur(3)]
    v2.Compose(steps)(images()).cpu()


@part
def convolutional_network():
    model = timm.create_model("resnet10t", num_classes=5).cuda()
    average = timm.utils.ModelEmaV3(model)
    model(images()).sum().backward()
    average.update(model)


@part
def vision_transformer():
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=5).cuda()
    with torch.autocast("cuda"):
        output = model(images())
    output.sum().backward()


@part
def prefetching_loader():
    data = TensorDataset(torch.randint(255, (12, 3, 8, 8), dtype=torch.uint8), torch.arange(12))
    for batch, labels in timm.data.loader.PrefetchLoader(DataLoader(data, batch_size=4, pin_memory=True)):
        (batch.sum() + labels.sum()).item()


@part
def lightning_fit():
    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch):
            return self.layer(batch[0]).square().mean()

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    batches = DataLoader(TensorDataset(torch.randn(16, 8)), batch_size=4, pin_memory=True)
    trainer = lightning.Trainer(
        accelerator="gpu",
        devices=1,
        precision="16-mixed",
        max_epochs=2,
        gradient_clip_val=1,
        logger=False,
        enable_progress_bar=False,
        plugins=[LightningEnvironment()],  # so that it does not start MPI
    )
    trainer.fit(Regression(), batches, batches)


run_parts(torch.cuda.synchronize)
