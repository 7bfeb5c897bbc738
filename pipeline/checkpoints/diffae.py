"""The Diffusion Autoencoder's last.ckpt, as Lightning saves it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from inference.errors import InputError
from pipeline.checkpoints.weights import assemble, check_images, tensor
from pipeline.models.diffae import DiffusionAutoencoder

Blocks = Annotated[int, Field(ge=1, le=16)]
Multipliers = Annotated[list[PositiveInt], Field(min_length=1, max_length=11)]


class Settings(BaseModel):
    """The hyper-parameters that decide what the network computes.

    The official code derives `model_conf` from these each time, so the copy of that in a file may be stale.
    """

    img_size: PositiveInt
    style_ch: PositiveInt
    net_ch: PositiveInt
    net_ch_mult: Multipliers
    net_num_res_blocks: Blocks
    net_attn: list[int]
    net_beatgans_embed_channels: PositiveInt
    net_beatgans_attn_head: PositiveInt = 1
    net_enc_channel_mult: Multipliers | None = None
    net_enc_num_res_blocks: Blocks
    net_enc_attn: list[int] | None = None
    T: Annotated[int, Field(gt=20, le=100_000)] = 1000  # at 20 the last beta reaches 1
    beta_scheduler: Literal["linear"] = "linear"
    beatgans_rescale_timesteps: Literal[False] = False
    net_enc_pool: Literal["adaptivenonzero"] = "adaptivenonzero"
    net_resblock_updown: Literal[True] = True

    def config(self, channels: int) -> dict[str, Any]:
        return {
            "size": self.img_size,
            "channels": channels,
            "latent_dim": self.style_ch,
            "time_dim": self.net_beatgans_embed_channels,
            "stem": self.net_ch,
            "widths": [self.net_ch * factor for factor in self.net_ch_mult],
            "blocks": self.net_num_res_blocks,
            "attention": self.net_attn,
            "encoder_widths": [self.net_ch * factor for factor in self.net_enc_channel_mult or self.net_ch_mult],
            "encoder_blocks": self.net_enc_num_res_blocks,
            "encoder_attention": self.net_enc_attn or self.net_attn,
            "heads": self.net_beatgans_attn_head,
            "timesteps": self.T,
        }


def find(contents: Any) -> dict[str, Any] | None:
    state = contents.get("state_dict") if isinstance(contents, dict) else None
    known = isinstance(state, dict) and ("ema_model.input_blocks.0.0.weight" in state or "ema_classifier.bias" in state)
    return contents if known else None


def convert(contents: dict[str, Any]) -> DiffusionAutoencoder:
    # The checkpoints that can also sample carry a latent prior, whose place the pipeline's own takes.
    state = {
        name.removeprefix("ema_model."): value
        for name, value in contents["state_dict"].items()
        if name.startswith("ema_model.") and not name.startswith("ema_model.latent_net.")
    }
    if "encoder.input_blocks.0.0.weight" not in state:
        what = "a plain diffusion model, with no encoder" if state else "a Diffusion Autoencoder's attribute classifier"
        raise InputError(f"It is {what}. Use the autoencoder's own last.ckpt, such as ffhq256_autoenc's.")
    try:
        settings = Settings.model_validate(contents["hyper_parameters"])
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:4])
        raise InputError(f"It is a Diffusion Autoencoder with settings that are not supported ({problems}).") from error
    channels = state["input_blocks.0.0.weight"].shape[1]
    check_images(settings.img_size, channels)
    return assemble(DiffusionAutoencoder, settings.config(channels), {name: tensor(v) for name, v in state.items()})
