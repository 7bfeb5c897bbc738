"""How much one request may ask for, and how many may wait."""

from dataclasses import dataclass, fields

from inference.seeds import whole_number

MAX_STEPS = 200
MAX_REFINE_STEPS = 100
# Of a body, all that is not an upload or a state.
OPTION_BYTES = 1 << 17
# Parsed JSON takes up to 30 times the memory of its text, unless that text is nearly all strings.
MAX_JSON_VALUES = 10_000


@dataclass(frozen=True)
class Limits:
    images: int = 64  # in one request
    pixels: int = 1 << 24  # of those images together, which allows 16 at 1024²
    query_length: int = 4096
    upload_bytes: int = 25 << 20
    upload_pixels: int = 64_000_000
    queue: int = 64  # requests that are being received, waiting or running
    queue_bytes: int = 256 << 20  # of their bodies
    wait_seconds: int = 60  # for a body to arrive, and then for its turn
    run_seconds: int = 120

    def __post_init__(self) -> None:
        for field in fields(self):
            whole_number(f"The limit on {field.name}", getattr(self, field.name), 1, 1 << 40)

    def images_of(self, size: int) -> int:
        return max(1, min(self.images, self.pixels // size**2))
