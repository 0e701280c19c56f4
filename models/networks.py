"""The zoo's two networks that torchvision, timm and transformers do not define."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def _double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        _conv(inputs, outputs, 3, activation=nn.ReLU), _conv(outputs, outputs, 3, activation=nn.ReLU)
    )


class UNet(nn.Module):
    """A five-level U-Net: max pooling down, transposed convolutions up, concatenated skips."""

    def __init__(self, width: int = 16, classes: int = 4) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        rising = widths[-2::-1]
        self.down = nn.ModuleList(_double_conv(a, b) for a, b in pairwise([3, *widths]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in rising)
        self.merge = nn.ModuleList(_double_conv(2 * w, w) for w in rising)
        self.classify = nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.classify(x)


class _SplitBlock(nn.Module):
    """Half of the channels pass through a chain of bottlenecks; every step's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = _conv(inputs, outputs)
        self.chain = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )
        self.leave = _conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.chain:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = _conv(width, width // 2)
        self.leave = _conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


class Yolo(nn.Module):
    """An anchor-free detector shaped like YOLOv8-n. It decodes its boxes and stops before NMS.

    Boxes (centre and size, in pixels) and class scores are separate outputs, so that an error in
    the scores is not lost beside coordinates hundreds of times larger.
    """

    STRIDES = (8, 16, 32)
    DISTANCE_BINS = 16

    def __init__(self, image_size: int, classes: int = 80) -> None:
        super().__init__()
        self.classes = classes
        self.to_8 = nn.Sequential(
            _conv(3, 16, 3, 2),
            _conv(16, 32, 3, 2),
            _SplitBlock(32, 32),
            _conv(32, 64, 3, 2),
            _SplitBlock(64, 64, 2),
        )
        self.to_16 = nn.Sequential(_conv(64, 128, 3, 2), _SplitBlock(128, 128, 2))
        self.to_32 = nn.Sequential(_conv(128, 256, 3, 2), _SplitBlock(256, 256), _PoolingPyramid(256))
        self.upsample = nn.Upsample(scale_factor=2)
        self.up_16 = _SplitBlock(384, 128, residual=False)
        self.up_8 = _SplitBlock(192, 64, residual=False)
        self.shrink_8 = _conv(64, 64, 3, 2)
        self.down_16 = _SplitBlock(192, 128, residual=False)
        self.shrink_16 = _conv(128, 128, 3, 2)
        self.down_32 = _SplitBlock(384, 256, residual=False)
        self.box_heads = self._heads(4 * self.DISTANCE_BINS)
        self.class_heads = self._heads(classes)

        cells = torch.tensor(
            [
                (column + 0.5, row + 0.5, stride)
                for stride in self.STRIDES
                for row in range(image_size // stride)
                for column in range(image_size // stride)
            ]
        ).T
        self.centres = nn.Buffer(cells[None, :2].contiguous())
        self.strides = nn.Buffer(cells[None, 2:].contiguous())
        self.bins = nn.Buffer(torch.arange(float(self.DISTANCE_BINS)).view(1, -1, 1, 1))

    @staticmethod
    def _heads(width: int) -> nn.ModuleList:
        return nn.ModuleList(
            nn.Sequential(_conv(inputs, width, 3), _conv(width, width, 3), nn.Conv2d(width, width, 1))
            for inputs in (64, 128, 256)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        at_8 = self.to_8(x)
        at_16 = self.to_16(at_8)
        at_32 = self.to_32(at_16)
        at_16 = self.up_16(torch.cat([self.upsample(at_32), at_16], 1))
        at_8 = self.up_8(torch.cat([self.upsample(at_16), at_8], 1))
        at_16 = self.down_16(torch.cat([self.shrink_8(at_8), at_16], 1))
        at_32 = self.down_32(torch.cat([self.shrink_16(at_16), at_32], 1))

        def per_cell(heads: nn.ModuleList) -> Tensor:
            levels = zip(heads, (at_8, at_16, at_32), strict=True)
            return torch.cat([head(level).flatten(2) for head, level in levels], 2)

        logits = per_cell(self.box_heads).view(x.shape[0], 4, self.DISTANCE_BINS, -1).transpose(1, 2)
        before, after = functional.conv2d(logits.softmax(1), self.bins).flatten(1, 2).chunk(2, 1)
        boxes = torch.cat([self.centres + (after - before) / 2, before + after], 1) * self.strides
        return boxes, per_cell(self.class_heads).sigmoid()
