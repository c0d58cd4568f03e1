"""Our layers against TFP's, bayesian-torch's and the deterministic twin: warm, interleaved, in one run.

    python benchmarks/speed.py BAYESIAN_CNN_STUDY IDC_FOLDER --torch-python PATH

PATH is a Python with torch and bayesian-torch; without it that peer is left out.
"""

import argparse
import io
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from measuring import processor
from PIL import Image

import tfp_uq as uq
from tfp_uq.inference.sampler import Sampler

Task = Callable[[], object]
DRAWS = 30


def race(title: str, tasks: dict[str, Task], rounds: int, warm_up: int = 1) -> dict[str, float]:
    """Each task's median seconds. A task that returns a float has timed itself."""
    seconds = {name: [] for name in tasks}
    for _ in range(rounds + warm_up):
        for name, task in tasks.items():
            time.sleep(0.03)  # lets the last task's threads stop spinning
            started = time.perf_counter()
            own = task()
            seconds[name].append(own if type(own) is float else time.perf_counter() - started)
    print(f"\n{title}: median ms (quartiles), and its ratio to the first")
    medians = {name: float(np.median(times[warm_up:])) for name, times in seconds.items()}
    for name, times in seconds.items():
        low, high = 1000 * np.quantile(times[warm_up:], [0.25, 0.75])
        print(
            f"  {name:<16}{1000 * medians[name]:9.1f} ({low:.1f} to {high:.1f})  "
            f"{medians[name] / next(iter(medians.values())):.2f}",
            flush=True,
        )
    return medians


def tfp_tasks(images: np.ndarray, labels: np.ndarray) -> dict[str, Task]:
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
    peer = subprocess.Popen(
        [python, Path(__file__).with_name("torch_peer.py")], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def ask(name: str) -> float:
        print(name, file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    return {name: lambda name=name: ask(name) for name in ("one", "batch", "step")}


def training_step(images: np.ndarray, labels: np.ndarray, **options: object) -> Task:
    model = uq.models.bayesian_cnn((50, 50, 3), 2, num_examples=10_000, **options)
    model.compile(keras.optimizers.Adam(1e-6), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    step, batch = tf.function(model.train_step), (tf.constant(images), tf.constant(labels))
    return lambda: step(batch)["loss"].numpy()


def error_of_draws(model: keras.Model, images: np.ndarray) -> float:
    """Prints the errors by number of draws. Returns how many independent draws equal 30 mirrored ones."""
    everything = uq.predict(model, images, draws=1200)
    pairs, rng = everything.logits.reshape(600, 2, len(images), -1), np.random.default_rng(0)
    scale = {"probabilities": 1, "aleatoric": everything.aleatoric.mean(), "epistemic": everything.epistemic.mean()}
    print("\nRoot-mean-square error against 1,200 draws: of the probability, and of each uncertainty over its mean")
    errors = {}
    for draws in (4, 10, 20, 30, 60):
        for kind in ("mirrored", "independent"):
            samples = (
                pairs[rng.integers(600, size=draws // 2)].reshape(draws, len(images), -1)
                if kind == "mirrored"
                else pairs[rng.integers(600, size=draws), rng.integers(2, size=draws)]
                for _ in range(300)
            )
            trials = [uq.Predictions(sample) for sample in samples]
            errors[draws, kind] = [
                np.sqrt(
                    np.mean(
                        [
                            (getattr(trial, name) - truth) ** 2
                            for truth in [getattr(everything, name)]
                            for trial in trials
                        ]
                    )
                )
                / size
                for name, size in scale.items()
            ]
            print("  {:>3} {:<12}{:.4f}  {:6.1%}  {:6.1%}".format(draws, kind, *errors[draws, kind]), flush=True)
    return DRAWS * (errors[DRAWS, "independent"][0] / errors[DRAWS, "mirrored"][0]) ** 2


def against_one_pass(name: str, model: keras.Model, count: int) -> None:
    images = np.random.default_rng(0).uniform(0, 255, (count, *model.input_shape[1:])).astype("float32")
    one_pass = tf.function(model)
    race(
        f"{name}, {count} images",
        {"one pass": lambda: one_pass(images).numpy(), "30 draws": lambda: uq.predict(model, images)},
        5,
    )


def from_files(study: uq.Study, folder: Path, count: int) -> None:
    files = sorted(folder.rglob("*.png"))
    files = files[:: max(len(files) // count, 1)][:count]
    images = np.stack([study.preprocessing.read(file) for file in files])

    def in_memory() -> object:
        return uq.predict(study.model, images, draws=study.draws, seed=study.seed)

    study.predict(files[:16])
    tasks = {"from memory": in_memory, "from files": lambda: study.predict(files)}
    race(f"predict over {len(files):,} images", tasks, 1, warm_up=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=uq.Study.load)
    parser.add_argument("data", type=Path)
    parser.add_argument("--torch-python")
    parser.add_argument("--files", type=int, default=20_000)
    given = parser.parse_args()
    study, model = given.study, keras.saving.load_model(given.study.path / "model.keras")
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
        3,
    )
    steps = {"ours": training_step(images, labels), "twin": training_step(images, labels, deterministic=True)}
    race("Training step, batch 128", steps | others("step"), 15)

    worth = error_of_draws(model, images[:32])
    faster_peer = min(batch[name] for name in peers)
    print(
        f"  30 mirrored draws equal {worth:.0f} independent ones: "
        f"{worth / DRAWS * faster_peer / batch['uq.predict']:.1f} times sooner than the faster peer"
    )
    against_one_pass("BUCAN at 64x64", uq.models.bucan((64, 64, 3), 5, num_examples=1), 16)
    against_one_pass("resnet18 at 224x224", uq.models.pretrained((224, 224, 3), 5, num_examples=1), 8)
    from_files(study, given.data, given.files)


if __name__ == "__main__":
    main()
