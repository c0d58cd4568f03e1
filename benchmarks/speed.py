"""Our layers against TFP's, bayesian-torch's and the deterministic twin: warm, interleaved, in one run."""

import argparse
import collections
import functools
import io
import itertools
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import tfp_uq as uq
from benchmarks.measuring import Task, processor, race, start_peer
from tfp_uq.inference.sampler import Sampler

DRAWS = 30


def tfp_tasks(images: np.ndarray, labels: np.ndarray) -> dict[str, Task]:
    import tensorflow_probability as tfp  # slow to import
    import tf_keras

    layers = [tf_keras.layers.Rescaling(1 / 64, -2)]
    for at, filters in enumerate((16, 32, 32, 64, 128, 256)):
        layers.append(tfp.layers.Convolution2DReparameterization(filters, 3, activation="relu"))
        layers += [tf_keras.layers.MaxPooling2D()] * (at % 2)
    model = tf_keras.Sequential(
        [*layers, tf_keras.layers.Flatten(), tfp.layers.DenseFlipout(512, "relu"), tfp.layers.DenseFlipout(2)]
    )
    model(images[:1])
    optimizer, one_pass = tf_keras.optimizers.legacy.Adam(1e-6), tf.function(model)

    @tf.function
    def step(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(x))) + 1e-6 * sum(
                model.losses
            )
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
        )
        return loss

    def predict(x: tf.Tensor) -> np.ndarray:
        return tf.nn.softmax([one_pass(x) for _ in range(DRAWS)]).numpy().mean(axis=0)

    one, batch = tf.constant(images[:1]), tf.constant(images)
    return {"one": lambda: predict(one), "batch": lambda: predict(batch), "step": lambda: step(batch).numpy()}


def torch_tasks(python: str) -> dict[str, Task]:
    ask = start_peer(python, "torch_peer.py")
    return {name: functools.partial(ask, name) for name in ("one", "batch", "step")}


def training_step(images: np.ndarray, labels: np.ndarray, **options: object) -> Task:
    model = uq.models.bayesian_cnn((50, 50, 3), 2, num_examples=10_000, **options)
    model.compile(keras.optimizers.Adam(1e-6), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    step, batch = tf.function(model.train_step), (tf.constant(images), tf.constant(labels))
    return lambda: step(batch)["loss"].numpy()


def profile(title: str, task: Task, times: int = 1, shown: int = 6) -> None:
    """Prints the kinds of operation that take longest, as shares of all operations' time."""
    with tempfile.TemporaryDirectory() as scratch:
        with tf.profiler.experimental.Profile(scratch):
            for _ in range(times):
                task()
        space = xplane_pb2.XSpace.FromString(next(Path(scratch).rglob("*.xplane.pb")).read_bytes())
    spent = collections.Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            name, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if name and kind.isidentifier() and ":" not in name:
                spent[kind.removeprefix("_MklNative").removeprefix("_Mkl")] += event.duration_ps
    shares = (f"{kind} {time / spent.total():.0%}" for kind, time in spent.most_common(shown))
    print(f"\nProfile of {title.lower()}:", ", ".join(shares), flush=True)


def error_of_draws(model: keras.Model, images: np.ndarray) -> float:
    """Prints the errors by number of draws. Returns how many independent draws equal 30 mirrored ones."""
    truth, rng = uq.predict(model, images, draws=1200), np.random.default_rng(0)
    pairs = truth.logits.reshape(600, 2, len(images), -1)

    def mirrored(draws: int) -> np.ndarray:
        return pairs[rng.integers(600, size=draws // 2)].reshape(draws, len(images), -1)

    def independent(draws: int) -> np.ndarray:
        return pairs[rng.integers(600, size=draws), rng.integers(2, size=draws)]

    print("\nAgainst 1,200 draws: the probability's RMS error; the median relative error of aleatoric and epistemic")
    errors = {}
    for draws, sample in itertools.product((4, 10, 20, 30, 60), (mirrored, independent)):
        trials = [uq.Predictions(sample(draws)) for _ in range(300)]
        errors[draws, sample] = np.sqrt(np.mean([(trial.probabilities - truth.probabilities) ** 2 for trial in trials]))
        aleatoric, epistemic = (
            np.median([abs(trial.score(name) / truth.score(name) - 1) for trial in trials])
            for name in ("aleatoric", "epistemic")
        )
        print(f"  {draws:>3} {sample.__name__:<12}{errors[draws, sample]:.4f}  {aleatoric:6.1%}  {epistemic:6.1%}")
    return DRAWS * (errors[DRAWS, independent] / errors[DRAWS, mirrored]) ** 2


def against_one_pass(name: str, model: keras.Model, count: int) -> None:
    images = np.random.default_rng(0).uniform(0, 255, (count, *model.input_shape[1:])).astype("float32")
    one_pass = tf.function(model)
    race(
        f"{name}, {count} images",
        {"one pass": lambda: one_pass(images).numpy(), "30 draws": lambda: uq.predict(model, images)},
        9,
    )


def from_files(study: uq.Study, folder: Path, count: int) -> None:
    """In turns of 2,000 files, so that a drift in the machine's speed meets both alike."""
    files = list(itertools.islice(itertools.cycle(sorted(folder.rglob("*.png"))), count))
    turns = iter([files[:16], *(files[at : at + 2000] for at in range(0, count, 2000))])
    images = np.stack([study.preprocessing.read(file) for file in files[:256]])

    def per_image(predict: Task) -> float:
        started = time.perf_counter()
        done = len(predict())
        return (time.perf_counter() - started) / done

    tasks = {
        "from files": lambda: per_image(lambda: study.predict(next(turns))),
        "from memory": lambda: per_image(lambda: uq.predict(study.model, images, draws=study.draws, seed=study.seed)),
    }
    race(f"predict over {count:,} files, for each image", tasks, -(-count // 2000))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="of the Bayesian CNN on IDC, with one fold")
    parser.add_argument("data", type=Path)
    parser.add_argument("--torch-python", help="a Python with bayesian-torch; without it that peer is left out")
    parser.add_argument("--files", type=int, default=20_000)


def main(given: argparse.Namespace) -> None:
    study, model = uq.Study.load(given.study), keras.saving.load_model(Path(given.study, "model.keras"))
    files = np.random.default_rng(0).choice(study.predictions("validation").columns["file"], 128, replace=False)
    images, labels = np.stack([study.preprocessing.read(given.data / file) for file in files]), np.arange(128) % 2
    peers = {"TFP": tfp_tasks(images, labels)} | (
        {"bayesian-torch": torch_tasks(given.torch_python)} if given.torch_python else {}
    )
    twin = Sampler(uq.models.bayesian_cnn((50, 50, 3), 2, num_examples=1, deterministic=True), 1, 0)

    def others(task: str) -> dict[str, Task]:
        return {name: tasks[task] for name, tasks in peers.items()}

    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        print(exported := uq.export(study, scratch))
        served = tf.saved_model.load(str(exported.path))
    Image.fromarray(images[0].astype("uint8")).save(png := io.BytesIO(), "PNG")
    request = tf.constant([png.getvalue()])
    ours = {
        "uq.predict": lambda: uq.predict(model, images[:1]),
        "export": lambda: served.signatures["serving_default"](request)["refer"].numpy(),
    }
    race("30 draws, one image", ours | others("one") | {"twin, one pass": lambda: twin(images[:1])}, 15)
    batch = race(
        "30 draws, 128 images",
        {"uq.predict": lambda: uq.predict(model, images)} | others("batch") | {"twin, one pass": lambda: twin(images)},
        5,
    )
    steps = {"ours": training_step(images, labels), "twin": training_step(images, labels, deterministic=True)}
    race("Training step, batch 128", steps | others("step"), 30)
    profile("30 draws, one image", ours["uq.predict"], 10)
    profile("30 draws, 128 images", lambda: uq.predict(model, images))
    profile("Our training step", steps["ours"], 5)

    worth = error_of_draws(model, images[:32])
    faster_peer = min(batch[name] for name in peers)
    print(
        f"  30 mirrored draws equal {worth:.0f} independent ones: "
        f"{worth / DRAWS * faster_peer / batch['uq.predict']:.1f} times sooner than the faster peer"
    )
    against_one_pass("BUCAN at 64x64", uq.models.bucan((64, 64, 3), 5, num_examples=1), 16)
    against_one_pass("resnet18 at 224x224", uq.models.pretrained((224, 224, 3), 5, num_examples=1), 8)
    from_files(study, given.data, given.files)
