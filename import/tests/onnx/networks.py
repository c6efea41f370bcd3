"""Small PyTorch networks, whose gradients an imported model must give too."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Convolutional(nn.Module):
    dims = (2, 2, 6, 6)

    def __init__(self) -> None:
        super().__init__()
        # Batch norm comes first, since after a convolution an exporter folds it in.
        self.down = nn.Sequential(
            nn.BatchNorm2d(2),
            nn.Conv2d(2, 4, 3, 1, 1),
            nn.InstanceNorm2d(4, affine=True),
            nn.ReLU6(),
        )
        self.up, self.head = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2), nn.Linear(6, 3)

    def forward(self, x: Tensor) -> Tensor:
        low = F.max_pool2d(self.down(x), 3, 2, 1)
        smooth = F.interpolate(low, scale_factor=2, mode="bilinear")
        h = F.hardswish(torch.cat([self.up(low), smooth], 1))
        return self.head(F.avg_pool2d(F.pad(h, (1, 0, 0, 1), "reflect"), 2).mean((2, 3)))


class Volumetric(nn.Module):
    dims = (1, 2, 4, 4, 4)

    def __init__(self) -> None:
        super().__init__()
        self.down, self.up = nn.Conv3d(2, 2, 2, padding=1), nn.ConvTranspose3d(2, 1, 2, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool3d(self.up(F.max_pool3d(self.down(x), 2)), 3, 1)


class Recurrent(nn.Module):
    dims = (4, 2, 3)

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(3, 3, 2)
        self.lstm, self.gru = nn.LSTM(3, 2, bidirectional=True), nn.GRU(4, 3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.stem(x.permute(1, 2, 0)).permute(2, 0, 1)
        h, (_, cell) = self.lstm(h)
        return self.gru(h)[0].log_softmax(-1) + cell.sum()


class Attentive(nn.Module):
    dims = (2, 3, 4)

    def __init__(self) -> None:
        super().__init__()
        self.block = nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", batch_first=True)
        self.embed = nn.Embedding(5, 4)

    def forward(self, x: Tensor) -> Tensor:
        h = self.block(x + self.embed(x.argmax(-1)))
        return F.normalize(h.mean(1)) + h.amax(1)


NETWORKS: list[type[Convolutional | Volumetric | Recurrent | Attentive]] = [
    Convolutional,
    Volumetric,
    Recurrent,
    Attentive,
]
