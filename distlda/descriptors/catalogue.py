"""Every descriptor, declared once. Nothing heavy is imported, so `--help` can list the names."""

from typing import Any, NamedTuple

DEFAULT = "siglip2"
# After a pretrained encoder's name, this asks for its local features.
PATCHES = "-patches"


class Checkpoint(NamedTuple):
    """Published weights, pinned so that every download gives the same features."""

    family: str  # the module in `pretrained` that reads them
    repository: str
    revision: str
    digest: str  # the SHA-256 of model.safetensors

    @property
    def has_text_tower(self) -> bool:
        return self.family == "siglip"


class Classic(NamedTuple):
    function: str  # in the package `classic`, from pixels to features
    width: int
    frames: int = 0  # about how many local features it gives; 0 for one vector
    dtype: str = "float32"


class Declared(NamedTuple):
    """Modules and classes are named from this package, and imported when they are needed."""

    module: str  # follows `interface.Descriptor`
    settings: str | None = None  # the class of its settings
    checkpoint: Checkpoint | None = None
    classic: Classic | None = None


def _pretrained(*checkpoint: str) -> Declared:
    settings = "pretrained.settings.PretrainedSettings"
    return Declared("pretrained.descriptor", settings, Checkpoint(*checkpoint))


def _classic(*classic: Any) -> Declared:
    return Declared("classic.descriptor", classic=Classic(*classic))


DESCRIPTORS = {
    "siglip2": _pretrained(
        "siglip",
        "google/siglip2-base-patch16-224",
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    ),
    "siglip": _pretrained(
        "siglip",
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
    ),
    "dinov2": _pretrained(
        "dinov2",
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "onnx": Declared("pretrained.own", "pretrained.settings.OnnxSettings"),
    "lgutv": Declared("lgutv.descriptor", "lgutv.settings.Settings"),
    "colour": _classic("histograms.colour_histograms", 144),
    "dense-sift": _classic("sift.dense_sift", 128, 320, "uint8"),
    "harris-sift": _classic("sift.harris_laplace_sift", 128, 200, "uint8"),
    "lbp": _classic("histograms.binary_patterns", 590),
    "cpam-achromatic": _classic("cpam.achromatic_patterns", 16, 1600, "uint8"),
    "cpam-chromatic": _classic("cpam.chromatic_patterns", 8, 1600, "int8"),
}
CHECKPOINTS = {name: found.checkpoint for name, found in DESCRIPTORS.items() if found.checkpoint}
ALIASES = {"cpam": ["cpam-achromatic", "cpam-chromatic"], "color": ["colour"]}
# As a user writes them.
NAMES = [
    *(f"{n}:PATH" if n == "onnx" else n for n in DESCRIPTORS if n not in ALIASES["cpam"]),
    "cpam",
]
DESCRIPTORS |= {name + PATCHES: DESCRIPTORS[name] for name in CHECKPOINTS}
