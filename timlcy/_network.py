"""The front door: a model, a plan for it, and the memory that the plan names."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy import _formats
from timlcy._formats.upgrade import MODEL_VERSION
from timlcy._model.model import Model
from timlcy._opening import open_model
from timlcy._runtime.session import Session, Settings
from timlcy._storage.sources import InMemory
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, MemoryLimitError
from timlcy._support.files import PathLike
from timlcy._support.types import Floats, Shape
from timlcy._tasks.decoder import OVERLAP, SCORE, TOP, Options, decoder_of

if TYPE_CHECKING:
    from threading import Event

    from numpy.typing import ArrayLike

    from timlcy._planning.report import Memory
    from timlcy._runtime.parameters import Parameters
    from timlcy._support.progress import ProgressOption
    from timlcy._tasks.boxes.predict import Detection
    from timlcy._tasks.evaluation import Evaluation
    from timlcy._tasks.result import Ranking, Result
    from timlcy.layers import Layer, Tensor

_UNCHANGED: Any = object()


class Network:
    """A chain of layers, the first an Input; or the output, or outputs, of layers that branch.

    Level 1 trains and predicts, level 2 keeps every feature map, and level 3 predicts in the least
    memory. Building a network only plans it: `memory` is known before anything is allocated.
    """

    # What the job that made this network measured, as its command prints it with --json.
    report: dict[str, Any] | None = None

    def __init__(
        self,
        layers: Iterable[Layer] | Iterable[Tensor] | Tensor,
        *,
        level: int = 1,
        batch_size: int = 32,
        threads: int | None = None,
        seed: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        from timlcy._model.from_layers import model_of

        settings = Settings.checked(level, batch_size, threads, memory_limit, seed)
        self._session = _planned(Session(model_of(layers), settings))

    @classmethod
    def _for(cls, session: Session) -> Network:
        net = cls.__new__(cls)
        net._session = session
        return net

    @property
    def _model(self) -> Model:
        return self._session.model

    @property
    def level(self) -> int:
        return self._session.settings.level

    @property
    def batch_size(self) -> int:
        return self._session.settings.batch_size

    @property
    def threads(self) -> int:
        return self._session.settings.threads

    @property
    def memory_limit(self) -> int | None:
        return self._session.settings.memory_limit

    @property
    def precision(self) -> str:
        """The type in which it predicts: "float16" if asked for and possible, else "float32"."""
        return self._session.precision

    @property
    def task(self) -> str:
        """What the output means: "classes", "labels", "label_map", "boxes" or "values"."""
        return self._model.task

    @property
    def input_shape(self) -> Shape:
        """Of one sample."""
        return self._model.input.shape

    @property
    def output_shapes(self) -> list[Shape]:
        """Of one sample, for each array that `predict` returns."""
        if self._model.task_record:
            return decoder_of(self._model).file_output_shapes()
        graph = self._model.graph
        return [graph[name].shape[1:] for name in graph.outputs]

    @property
    def layers(self) -> Mapping[str, Layer]:
        return {name: node.layer for name, node in self._model.graph.nodes.items()}

    @property
    def parameters(self) -> Parameters:
        """Float32 arrays by name, in the usual layout. Assigning to a name changes the network."""
        from timlcy._runtime.parameters import Parameters

        return Parameters(self._session)

    @property
    def memory(self) -> Memory:
        """The current plan, in bytes."""
        return self._session.memory

    @property
    def classes(self) -> list[str] | None:
        """The name of each class, saved with the model."""
        return self._model.classes

    @classes.setter
    def classes(self, names: Iterable[str] | None) -> None:
        if names is not None and (isinstance(names, str) or not isinstance(names, Iterable)):
            raise ArgumentError(f"classes must be a list of names, got {names!r}")
        self._model.classes = None if names is None else [str(name) for name in names]

    @property
    def ignore_label(self) -> int | None:
        """A label that training and evaluation pass over, saved with the model."""
        return self._model.ignore_label

    @ignore_label.setter
    def ignore_label(self, label: int | None) -> None:
        checked = None if label is None else checks.integer("ignore_label", label, -(2**31))
        self._model.ignore_label = checked

    def __repr__(self) -> str:
        outputs = ", ".join(map(str, self.output_shapes))
        count = len(self._model.graph.nodes)
        return f"<Network of {count} layers, {self.input_shape} to {outputs}, level {self.level}>"

    def predict(self, x: ArrayLike) -> Any:
        """A new float32 array for any number of samples, or a tuple of them for several outputs."""
        outputs = self._session.predict_array(x)
        if self._model.task_record:
            outputs = decoder_of(self._model).file_outputs(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def preprocess(self, images: Any, *, bgr: bool = False) -> Floats:
        """What `classify` takes, through the recorded preprocessing, as `predict` takes it."""
        from timlcy._data.images.inputs import ImageInputs

        inputs = ImageInputs(self._model, images, bgr)
        x = np.empty((len(inputs), *self.input_shape), np.float32)
        inputs.write(x, 0)
        return x

    def stream(
        self,
        images: Any,
        *,
        bgr: bool = False,
        top: int = TOP,
        unknown: bool = False,
        score: float = SCORE,
        overlap: float = OVERLAP,
    ) -> Generator[Result]:
        """Yield a result for each path, file's bytes, Pillow image or frame, whatever the task.

        `images` may never end. At batch size 1, each result comes before the next image is asked
        for. The options are those of `classify` and `detect`.
        """
        return self._stream(images, bgr, Options(top, unknown, score, overlap))

    def _stream(self, images: Any, bgr: bool, options: Options) -> Generator[Result]:
        from timlcy._tasks.stream import stream

        return stream(self._session, images, bgr, options)

    def classify(
        self, images: Any, *, bgr: bool = False, top: int = TOP, unknown: bool = False
    ) -> list[Ranking]:
        """The best (label, probability) pairs for each image that `stream` would take.

        With `unknown`, a taught model puts "unknown" first where the oddness is above 1.
        """
        decoder_of(self._model).check_classifies()
        results = self._stream(images, bgr, Options(top, unknown, oddness=False))
        return [result.top for result in results]

    def detect(
        self, images: Any, *, bgr: bool = False, score: float = SCORE, overlap: float = OVERLAP
    ) -> list[list[Detection]]:
        """The (label, score, box) of each thing in each image, best first.

        A box is (left, top, right, bottom) in the picture's pixels. It needs this `score`, and
        goes if its IoU with a better one of its class is above `overlap`.
        """

        from timlcy._model.detectors import Detector

        Detector.required(self._model)
        results = self.stream(images, bgr=bgr, score=score, overlap=overlap)
        return [result.boxes or [] for result in results]

    def embed(self, images: Any, *, bgr: bool = False) -> Floats:
        """The features that the head reads, as (images, features)."""
        from timlcy._tasks.features import embed

        return embed(self._session, images, bgr)

    def oddness(self, images: Any, *, bgr: bool = False) -> Floats:
        """How far each image lies from all that `teach` has shown. Above 1, it is unknown."""
        results = self.stream(images, bgr=bgr, top=1, unknown=True)
        return np.array([result.oddness for result in results], np.float32)

    def evaluate(
        self,
        x: Any,
        labels: ArrayLike | None = None,
        *,
        top: int = 1,
        mistakes: PathLike | None = None,
        plot: PathLike | None = None,
        progress: ProgressOption = None,
        stop: Event | None = None,
    ) -> Evaluation:
        """Score arrays or a data set. `mistakes` names a CSV file to write, and `plot` a chart."""
        from timlcy._support.progress import Monitor
        from timlcy._tasks.evaluation import evaluate

        monitor = Monitor(progress, stop)
        return evaluate(
            self._session, x, labels, top=top, mistakes=mistakes, plot=plot, monitor=monitor
        )

    def feature_map(self, name: str) -> Floats:
        """At level 2, a layer's output for the last batch."""
        if self.level != 2:
            raise ArgumentError(
                f"feature maps are kept only at level 2, and this network is at level "
                f"{self.level}; use net.clone(level=2)"
            )
        return self._session.feature_map(self._model.graph[name].name)

    def copy_parameters_from(self, other: Network) -> None:
        """Layers with weights are matched in order. The mean is copied only if both have one."""
        from timlcy._runtime.parameters import matched_names

        if not isinstance(other, Network):
            raise ArgumentError(f"expected a Network to copy from, got {type(other).__name__}")
        names = matched_names(self._model.graph, other._model.graph)
        with other._session.lock:
            store = other._model.store
            values = {ours: store[theirs].snapshot() for ours, theirs in names.items()}
        self._session.assign(values)
        self._model.untrained = other._model.untrained

    def clone(
        self,
        *,
        level: int = _UNCHANGED,
        batch_size: int = _UNCHANGED,
        threads: int | None = _UNCHANGED,
        input_shape: Sequence[int] | None = None,
        memory_limit: int | str | None = _UNCHANGED,
        share: bool = False,
        precision: str = _UNCHANGED,
    ) -> Network:
        """A copy with these settings changed. With `share`, the two have one set of weights."""
        changes: dict[str, Any] = {"level": level, "batch_size": batch_size}
        changes |= {"threads": threads, "memory_limit": memory_limit, "precision": precision}
        settings = self._settings() | {k: v for k, v in changes.items() if v is not _UNCHANGED}
        with self._session.lock:
            model = self._model if share else self._model.with_graph(self._model.graph)
        if input_shape is not None:
            model = model.resized(checks.integers("input_shape", input_shape))
        checked = Settings.checked(**settings)
        seed_given = self._session.settings.seed_given
        return Network._for(_planned(Session(model, checked._replace(seed_given=seed_given))))

    def _settings(self) -> dict[str, Any]:
        names = ("level", "batch_size", "threads", "memory_limit", "seed", "precision")
        return {name: getattr(self._session.settings, name) for name in names}

    def save(self, path: PathLike, *, dtype: str | None = None) -> None:
        """Write .timlcy or .onnx, by the suffix. An old file is replaced whole or not at all.

        `dtype` stores the weights as "float32", "float16" or "int8". None keeps their types.
        """
        with self._session.lock:
            _formats.write(self._model.stored_as(dtype), path)

    def __reduce__(self) -> tuple[Any, ...]:
        from timlcy._formats import native

        with self._session.lock:
            arrays = {
                name: source.stored_span(0, source.size).reshape(source.shape)
                for name, source in native.tensors_of(self._model).items()
            }
            return _unpickle, (
                native.describe(self._model),
                arrays,
                self._settings(),
                MODEL_VERSION,
            )


def network_of(model: Model, **settings: Any) -> Network:
    """A planned network for this model. `settings` are those of `Network`."""
    return Network._for(_planned(Session(model, Settings.checked(**settings))))


def network_to_train(model: Model, **settings: Any) -> Network:
    """A network with no plan until its Trainer makes one. A refusal then names training's limit."""
    return Network._for(Session(model, Settings.checked(1, **settings)))


def session_of(net: Network) -> Session:
    return net._session


def copied_model(net: Network) -> Model:
    """A copy of the network's model, which a job may change."""
    with net._session.lock:
        return net._model.with_graph(net._model.graph)


def batched_network(
    model: Model,
    threads: int | None,
    memory_limit: int | str | None,
    batch_size: int | None = None,
    precision: str = "float32",
) -> Network:
    """A level 3 network for many samples. Only small images gain from batches."""

    def build(size: int) -> Network:
        return network_of(
            model,
            level=3,
            batch_size=size,
            threads=threads,
            memory_limit=memory_limit,
            precision=precision,
        )

    if batch_size is not None:
        return build(batch_size)
    try:
        return build(min(max(2**16 // math.prod(model.input.shape), 1), 64))
    except MemoryLimitError:
        return build(1)


def _planned(session: Session) -> Session:
    setup = None
    if session.settings.level == 1:
        from timlcy._planning.setup import TrainingSetup
        from timlcy._tasks.objective import objectives_of

        # An int8 layer stays so until a trainer unfreezes it, and so must all that lie before it.
        graph = session.model.graph
        integer = [n.name for n in graph.nodes.values() if n.quantization or n.int8_weights]
        setup = TrainingSetup(objectives_of(session.model), frozen=graph.ancestors(integer))
    session.plan_for(setup)
    return session


def _unpickle(
    description: Any, values: dict[str, Any], settings: dict[str, Any], version: int = 2
) -> Network:
    """Pickles name this function. Those of version 2 and before give no version."""
    from timlcy._formats.native import rebuild

    tensors = {name: InMemory(array, array.dtype.name) for name, array in values.items()}
    return network_of(rebuild(description, dict(tensors), version), **settings)


def load(
    path: PathLike,
    weights: PathLike | None = None,
    *,
    level: int = 3,
    batch_size: int = 1,
    threads: int | None = None,
    input_shape: Sequence[int] | None = None,
    memory_limit: int | str | None = None,
    precision: str = "float32",
    task: str | None = None,
    detector: str | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    preprocess: str | None = None,
    mean: float | Sequence[float] | PathLike | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    resize: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
    classes: PathLike | Iterable[str] | None = None,
) -> Network:
    """Open .timlcy, .tflite, .onnx, or a Caffe .prototxt with its .caffemodel as `weights`.

    `input_shape` is in the file's layout, without the batch axis. `task` says what the output
    means, and `detector` of which family it is. `constants` fixes the inputs besides the
    image, by name. `preprocess` to `crop` say how pictures become the input, as the commands'
    options do. `classes` is a list of names, or a file of them. `precision="float16"` predicts in
    that type where the CPU has it.
    """
    model = open_model(
        path,
        weights,
        input_shape=input_shape,
        task=task,
        detector=detector,
        constants=constants,
        classes=classes,
        preprocess=preprocess,
        mean=mean,
        std=std,
        bgr=bgr,
        resize=resize,
        crop=crop,
    )
    return network_of(
        model,
        level=level,
        batch_size=batch_size,
        threads=threads,
        memory_limit=memory_limit,
        precision=precision,
    )
