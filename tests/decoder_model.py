"""A small exported decoder, whose cache is updated by an op that is not loaded."""

import io
import zipfile

import torch
from torch.nn import functional


class _Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(1, 16, 2, 8))

    def forward(self, x, mask):
        x = functional.rms_norm(x, (16,)).view(1, 3, 2, 8)
        torch.ops.decoder_model.update_cache(x, self.cache, 5)
        keys = self.cache.transpose(1, 2)
        return functional.scaled_dot_product_attention(x.transpose(1, 2), keys, keys, mask)


def save_decoder(path, *, is_functional, namespace="llama"):
    """With `is_functional`, export has wrapped the update, and has split nothing."""
    library = torch.library.Library("decoder_model", "FRAGMENT")
    library.define("update_cache(Tensor value, Tensor(a!) cache, SymInt start_pos) -> Tensor")
    library.impl("update_cache", lambda value, *_: value.new_empty(1), "CompositeExplicitAutograd")
    try:
        program = torch.export.export(_Decoder(), (torch.ones(3, 16), torch.ones(3, 16).bool()))
        program = program.run_decompositions({}) if is_functional else program
        torch.export.save(program, file := io.BytesIO())
    finally:
        library._destroy()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(path, "w") as new:
        for name in filter(lambda name: name.endswith("models/model.json"), old.namelist()):
            new.writestr(
                name, old.read(name).decode().replace("ops.decoder_model", f"ops.{namespace}")
            )
    return path
