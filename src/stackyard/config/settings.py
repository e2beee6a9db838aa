"""The types of the settings in conf/. Each key is explained beside its default, in the YAML files."""

from dataclasses import dataclass, field, fields
from typing import Any

from stackyard.config.folds import FoldSettings
from stackyard.config.models import BagSettings, TuneSettings
from stackyard.config.reading import ReadSettings
from stackyard.config.specs import Spec, require_setting
from stackyard.errors import require_choice


@dataclass
class ExtraSettings:
    file: str | None = None
    weight: float = 1.0
    flag: bool = False


@dataclass
class EngineSettings:
    kind: str = "local"
    workers: int | None = None
    timeout: float | None = None
    gpu_fits: int = 1
    address: str | None = None

    def __post_init__(self) -> None:
        require_setting(self.workers is None or self.workers >= 1, f"engine.workers={self.workers}: use 1 or more.")
        require_setting(self.gpu_fits >= 1, f"engine.gpu_fits={self.gpu_fits}: use 1 or more.")


@dataclass
class MemberOptions:
    """The settings that apply to each member that a command trains."""

    features: Spec = field(default_factory=dict)
    bag: BagSettings = field(default_factory=BagSettings)
    seed: int = 0
    drop: Any = ()
    keep_id: bool = False
    filter: str | None = None
    transform: Any = None
    postprocess: Any = None
    extra: ExtraSettings = field(default_factory=ExtraSettings)
    pseudo: str | None = None
    pseudo_soft: bool = True
    pseudo_threshold: float = 0.0
    pseudo_weight: float = 1.0
    refit: bool = False
    device: str = "cpu"


@dataclass
class Selection:
    """The settings that select a command's input members."""

    members: Any = ()
    exclude: Any = ()
    best: int | None = None


@dataclass
class Settings(MemberOptions, Selection):
    input: str = "input"
    output: str = "output"
    schema: str | None = None
    read: ReadSettings = field(default_factory=ReadSettings)
    metric: str | None = None
    target: Any = None
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    classes: Any = None
    related: Any = None
    keep: Any = None
    side: Any = None
    cv: FoldSettings = field(default_factory=FoldSettings)

    name: str | None = None
    model: Spec = field(default_factory=dict)
    trial: int | None = None
    against: str | None = None

    portfolio: Spec = field(default_factory=dict)
    budget: float | None = None
    tune: TuneSettings = field(default_factory=TuneSettings)

    stack: Spec = field(default_factory=dict)
    blend: Spec = field(default_factory=dict)
    levels: Any = None
    level: int | None = None
    passthrough: bool = False
    retrain: bool = False

    to: str | None = None
    note: str | None = None
    submission: int | None = None
    public: float | None = None
    file: str | None = None
    oof: str | None = None
    test: str | None = None
    folds: str | None = None
    confirm: bool = False
    bundle: str | None = None
    checksum: str | None = None
    public_share: float = 0.2

    engine: EngineSettings = field(default_factory=EngineSettings)
    model_mb: float = 20.0
    cache_mb: float = 4000.0

    def extract_section[T](self, section_type: type[T]) -> T:
        return section_type(**{item.name: getattr(self, item.name) for item in fields(section_type)})  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        require_choice("device", self.device, ["cpu", "gpu"])
        for key in ("budget", "trial", "best"):
            value = getattr(self, key)
            require_setting(value is None or value > 0, f"{key}={value}: use a number above 0.")
        require_setting(
            0 <= self.pseudo_threshold < 1, "pseudo_threshold is a confidence: use 0 or more, and less than 1."
        )
        require_setting(self.pseudo_weight > 0, "pseudo_weight must be above 0.")
        require_setting(0 < self.public_share <= 1, "public_share is a share: use a number above 0 and at most 1.")
        require_setting(self.level is None or self.level >= 2, f"level={self.level}: stackers start at level 2.")
        for key in ("target", "classes", "drop", "members", "exclude", "side", "keep"):
            value = getattr(self, key)
            items = value if isinstance(value, list | tuple) else [value]
            setattr(self, key, [str(item) for item in items if value is not None])
