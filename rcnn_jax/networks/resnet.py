"""ResNet-18 and ResNet-50 (He et al., 2016)."""

from collections.abc import Callable, Iterator, Sequence

from rcnn_jax.networks.architecture import Architecture
from rcnn_jax.networks.layers import Conv, Dense, GridPool, Layer, MaxPool, ResidualBlock

Path = Callable[[str, int, int, tuple[int, int]], tuple[Conv, ...]]
"""A block's convolutions, from its name, width and stride, and the dilations before and after that stride."""


def _basic(name: str, width: int, stride: int, dilations: tuple[int, int]) -> tuple[Conv, ...]:
    before, after = dilations
    return (
        Conv(f"{name}.first", width, stride=stride, pad=before, dilation=before),
        Conv(f"{name}.second", width, pad=after, dilation=after, relu=False),
    )


def _bottleneck(name: str, width: int, stride: int, dilations: tuple[int, int]) -> tuple[Conv, ...]:
    """With the stride in the 3x3 convolution, as the published weights have it."""
    before, _ = dilations
    return (
        Conv(f"{name}.first", width, size=1, pad=0),
        Conv(f"{name}.second", width, stride=stride, pad=before, dilation=before),
        Conv(f"{name}.third", 4 * width, size=1, pad=0, relu=False),
    )


def Residual(
    name: str, channels: int, stride: int = 1, projects: bool = False, dilations: tuple[int, int] = (1, 1)
) -> ResidualBlock:
    """ResNet-18's block, as a layer for an architecture of your own."""
    return _block(name, _basic(name, channels, stride, dilations), stride, projects)


def _block(name: str, path: tuple[Conv, ...], stride: int, projects: bool) -> ResidualBlock:
    projection = Conv(f"{name}.shortcut", path[-1].channels, size=1, stride=stride, pad=0, relu=False)
    return ResidualBlock(name, path, (projection,) if projects else ())


def _trunk(path_of: Path, depths: Sequence[int], dilated: bool) -> Iterator[Layer]:
    """Dilation in place of the last stride gives the same units, twice as densely."""
    yield from (Conv("conv1", 64, size=7, stride=2, pad=3), MaxPool("pool1", pad=1))
    channels = 64
    for stage, depth in enumerate(depths, start=2):
        dilation = 2 if dilated and stage == 5 else 1
        for index in range(depth):
            name, stride = f"conv{stage}_{index + 1}", 2 // dilation if stage > 2 and index == 0 else 1
            path = path_of(name, 16 << stage, stride, (dilation if index else 1, dilation))
            yield _block(name, path, stride, projects=path[-1].channels != channels)
            channels = path[-1].channels


def _resnet(name: str, path_of: Path, depths: Sequence[int]) -> Architecture:
    return Architecture(
        name,
        trunk=tuple(_trunk(path_of, depths, dilated=False)),
        head=(GridPool("pool5"), Dense("logits", 1000, relu=False)),
        shared_trunk=tuple(_trunk(path_of, depths, dilated=True)),
        shared_maps=(f"conv4_{depths[2]}", f"conv5_{depths[3]}"),
    )


RESNET18, RESNET50 = _resnet("resnet18", _basic, (2, 2, 2, 2)), _resnet("resnet50", _bottleneck, (3, 4, 6, 3))
