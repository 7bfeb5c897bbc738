"""The API's requests and answers. Options are named as `Engine`'s are, and those left out get its defaults."""

import binascii
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema, create_model

from inference.attribute import Attribute
from inference.methods import COMPOSERS, EDITORS
from inference.server.limits import MAX_REFINE_STEPS, MAX_STEPS, Limits


def _decoded(text: object) -> bytes:
    if isinstance(text, str):
        data = text.partition(";base64,")[2] if text.startswith("data:") else text
        try:
            return binascii.a2b_base64(data.replace("\n", "").replace("\r", ""), strict_mode=True)
        except ValueError:
            pass
    raise ValueError("it must be the file's bytes in base64. The server reads no path and fetches no URL")


Base64 = Annotated[bytes, PlainValidator(_decoded), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
# JSON has one kind of number, so 4.0 is whole. Past 2⁵³ a float has lost its last digits.
WHOLE = BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 2**53 else x)
Seed = Annotated[int, Field(ge=0, lt=2**63), WHOLE]
Scale = Annotated[float, Field(ge=0, le=10_000)]
Value = bool | float | str | list[float | str]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    query: str | dict[str, Value] = Field("", description='Such as `smile & age > 60`, or `{"smile": true}`.')
    guidance_scale: Scale | dict[str, Scale] = Field(1.0, description="Higher is surer and less varied.")
    num_inference_steps: Annotated[int, Field(ge=2, le=MAX_STEPS), WHOLE] | None = None
    check: bool = Field(True, description="False returns first tries, whether or not they meet the query.")

    def options(self, *others: str) -> dict[str, Any]:
        """The engine's keyword arguments."""
        return self.model_dump(exclude_unset=True, exclude={"query", "seed", "include_states", *others})


class ComposeRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"query": "", "num_images": 4, "seed": 0}]})

    num_images: int = 1
    seed: Seed | list[Seed] | None = Field(None, description="The first image's, or one for each. Random if left out.")
    method: Literal[COMPOSERS] = "tilted"  # type: ignore[valid-type]
    truncation: float = Field(1.0, ge=0, le=2, description="Below 1 is more typical.")
    include_states: bool = Field(False, description="Also answer with `states`, for /v1/edit.")

    @classmethod
    def within(cls, limits: Limits, size: int) -> type["ComposeRequest"]:
        """With this server's limit in its schema."""
        count = Annotated[int, Field(ge=1, le=limits.images_of(size)), WHOLE]
        return create_model(cls.__name__, __base__=cls, num_images=(count, 1))


class EditRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"image": "iVBORw0KGgo…", "query": ""}]})

    image: Base64 | None = Field(None, description="A picture's file, in base64 or as a `data:` URL.")
    state: Base64 | None = Field(None, description="One of an earlier answer's `states`, to go on from.")
    keep: list[str] = Field([], description="Attributes to hold exactly.")
    strength: float = Field(1.0, ge=0, le=10, description="0 changes nothing, and the query holds from 1 up.")
    align: bool = Field(False, description="Find the face in `image`, an ordinary photo.")
    face: Annotated[int, Field(ge=1, le=1000), WHOLE] | None = Field(None, description="Counted from the left.")
    full_size: bool = Field(False, description="With `align`, answer with the whole photo. Send it with a `state` too.")
    refine_steps: Annotated[int, Field(ge=0, le=MAX_REFINE_STEPS, description="For a StyleGAN2's W+ code."), WHOLE] = 0
    method: Literal[EDITORS] = "tilted"  # type: ignore[valid-type]
    pull: float | None = Field(None, ge=0.001, le=10_000, description="The paper's γ, toward the original.")
    seed: Seed | None = None
    include_states: bool = Field(True, description="Also answer with `states`, for a further edit.")


class Pictures(BaseModel):
    images: list[str] = Field(description="PNG files in base64.")
    seeds: list[int]
    attributes: dict[str, list[float] | list[str]] = Field(
        description="By name, each image's probability of yes, class or value."
    )
    states: list[str] | None = Field(None, description="For each image, what a further edit needs. Opaque.")


class Description(BaseModel):
    attributes: dict[str, Attribute]
    size: int = Field(description="The side of the images, in pixels.")
    channels: int
    limits: Limits


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    queued: int = Field(description="Requests in this process that are being received, waiting or running.")


class Problem(BaseModel):
    error: str = Field(description="The kind, such as `QueryError`.")
    detail: str = Field(description="The cause, fit to show to a user.")
