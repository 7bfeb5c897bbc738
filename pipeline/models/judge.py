"""The judge: an image model that shares no weights and no latents with anything that guides."""

from collections.abc import Sequence

from torch import Tensor, nn

from pipeline.models.autoencoder import LARGEST_INPUT, shrunk, widths_for

FEATURES = 64


class Judge(nn.Module):
    """Images in −1…1 to features [N, 64] and the outputs of every attribute."""

    def __init__(self, size: int, channels: int, width: int, outputs: Sequence[int]) -> None:
        super().__init__()
        self.config = {"size": size, "channels": channels, "width": width, "outputs": list(outputs)}
        self.outputs = list(outputs)
        layers: list[nn.Module] = []
        for index, count in enumerate(reversed(widths_for(min(size, LARGEST_INPUT) // 2, width, 4 * width))):
            layers += [nn.Conv2d(channels, count, 4, 2, 1, bias=False), nn.BatchNorm2d(count), nn.ReLU()]
            if index:
                layers += [nn.Conv2d(count, count, 3, 1, 1, bias=False), nn.BatchNorm2d(count), nn.ReLU()]
            channels = count
        self.features = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(16 * channels, FEATURES))
        self.heads = nn.Sequential(nn.SiLU(), nn.Linear(FEATURES, sum(outputs)))

    def forward(self, images: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        features = self.features(shrunk(images)).float()
        return features, self.heads(features).float().split(self.outputs, 1)
