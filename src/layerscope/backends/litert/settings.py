"""The `--option` keys of the LiteRT backend."""

from dataclasses import dataclass

from layerscope.engine import LoadOptions
from layerscope.errors import UsageError
from layerscope.formats.models.tflite import Signature, TfliteModel

ENGINE = "litert"

_KERNELS = ("xnnpack", "builtin")


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int = 1
    """The Interpreter's own default is one."""
    builtin: bool = False
    signature: str | None = None

    @property
    def kernels(self) -> str:
        return _KERNELS[self.builtin]

    def choose_signature(self, model: TfliteModel) -> Signature:
        for each in model.signatures:
            if self.signature in (None, each.key):
                return each
        keys = ", ".join(each.key for each in model.signatures if each.key)
        fix = f"Choose from: {keys}." if keys else "It defines none: leave the option out."
        raise UsageError(f"The model has no signature '{self.signature}'. {fix}")


def read_settings(options: LoadOptions) -> Settings:
    for key in options.options:
        if key not in ("kernels", "signature"):
            raise UsageError(f"LiteRT has no option '{key}'. Choose from: kernels, signature.")
    kernels = options.options.get("kernels", _KERNELS[0])
    if kernels.lower() not in _KERNELS:
        raise UsageError(f"LiteRT has no kernels '{kernels}'. Choose from: {', '.join(_KERNELS)}.")
    return Settings(
        threads=options.threads or 1,
        builtin=kernels.lower() == "builtin",
        signature=options.options.get("signature"),
    )
