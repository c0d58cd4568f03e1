"""With small local presets and weights, so that nothing is downloaded."""

import json
from contextlib import nullcontext

import keras
import keras_tuner
import numpy as np
import pytest

import tfp_uq as uq
from tests.exporting import answers, without_decoder  # noqa: F401 - a fixture
from tests.families import FAMILIES
from tests.helpers import lesions, python
from tfp_uq.exports.answering import Served
from tfp_uq.exports.writing import model_card
from tfp_uq.inference.feature_cache import FeatureCache
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.models import backbones

keras_hub = pytest.importorskip("keras_hub")
IMAGES = lesions(4)[0].astype("float32")


def test_a_preset_brings_its_weights_and_normalisation(preset):
    model = uq.models.pretrained((64, 64, 3), 2, num_examples=1, backbone=preset)
    images = lesions(2, side=64)[0].astype("float32")
    last = keras_hub.models.Backbone.from_preset(preset)(images * [0.01, 0.02, 0.04] - [1, 2, 3])
    np.testing.assert_allclose(model.get_layer("trunk")(images)[:, -8:], np.mean(last, (1, 2)), rtol=1e-4, atol=1e-5)
    assert not model.get_layer("trunk").trainable_weights
    tuned = uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone=preset, fine_tune=True)
    assert {weight.name for weight in tuned.get_layer("trunk").trainable_weights} == {"kernel"}


def test_a_search_takes_the_given_normalisation(preset):
    hypermodel = uq.tuning.HyperModel(preset, (16, 16, 3), 2, num_examples=1, options={"normalization": (8, 4)})
    layer = hypermodel.build(keras_tuner.HyperParameters()).get_layer("trunk").get_layer("normalize")
    assert (layer.scale, layer.offset) == (0.25, -2)


def test_a_transformer_reads_three_blocks_of_images_that_it_enlarges(tmp_path):
    keras_hub.models.DINOV2Backbone(14, 6, 8, 2, 16, image_shape=(70, 70, 3)).save_to_preset(tmp_path / "dino")
    model = uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone="dinov2-small", weights=tmp_path / "dino")
    trunk = model.get_layer("trunk")
    assert trunk.output_shape == (None, 3 * 2 * 8) and trunk.get_layer("enlarge").size == (70, 70)


def test_an_application_loads_local_weights_with_its_own_preprocessing(tmp_path):
    network = keras.applications.VGG16(include_top=False, weights=None)
    network.save_weights(tmp_path / "vgg16.weights.h5")
    model = uq.models.pretrained((64, 64, 3), 2, num_examples=1, backbone="vgg16", weights=tmp_path)
    images = lesions(1, side=64)[0].astype("float32")
    expected = np.mean(network(keras.applications.vgg16.preprocess_input(images.copy())), (1, 2))
    np.testing.assert_allclose(model.get_layer("trunk")(images), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=() if name == "DINOV2" else pytest.mark.slow) for name in FAMILIES],
)
def test_each_family_gives_its_features_and_keeps_what_fine_tuning_taught_it(family, tmp_path):
    keras.utils.set_random_seed(0)
    network, folder = FAMILIES[family].build(keras_hub.models), tmp_path / "preset"
    network.save_to_preset(folder)
    getattr(keras_hub.layers, f"{family}ImageConverter")(scale=0.01, offset=-1.0).save_to_preset(folder)
    model = uq.models.pretrained((64, 64, 3), 2, num_examples=2, backbone=str(folder), fine_tune=True)
    trunk, (images, labels, _) = model.get_layer("trunk"), lesions(2, side=64)

    last = keras.tree.flatten(network(keras.tree.pack_sequence_as(network.input, [images / 100 - 1])))[-1]
    expected = np.mean(last, (1, 2)) if last.ndim == 4 else np.mean(last[:, FAMILIES[family].leading_tokens :], 1)
    before = trunk(images)
    np.testing.assert_allclose(before[:, -expected.shape[1] :], expected, atol=1e-4 * np.abs(expected).max())

    model.compile(keras.optimizers.Adam(1e-2), keras.losses.SparseCategoricalCrossentropy(True), run_eagerly=True)
    model.train_on_batch(images, labels)
    after = trunk(images)
    assert not np.array_equal(before, after)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_array_equal(reloaded.get_layer("trunk")(images), after)
    assert np.isfinite(uq.explain(reloaded, images, draws=2).mean).all()


def test_a_family_that_no_file_gives_back_is_refused(tmp_path, monkeypatch):
    FAMILIES["VGG"].build(keras_hub.models).save_to_preset(tmp_path)
    monkeypatch.setattr(keras.saving, "load_model", lambda path: lambda image: np.ones(1))
    with pytest.raises(uq.InputError, match="does not load a saved VGGBackbone as it was"):
        backbones.load_backbone(str(tmp_path), (64, 64), None, (0, 1))


def test_a_preset_that_reads_text_is_refused(tmp_path):
    keras_hub.models.BertBackbone(10, 1, 1, 4, 4).save_to_preset(tmp_path)
    with pytest.raises(uq.InputError, match=r"BertBackbone takes .*token_ids.*, not one colour image"):
        uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone=str(tmp_path))


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}, 2),
        ({"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "do_normalize": False}, 1),
        ({"image_mean": [55] * 3, "image_std": [50] * 3, "do_rescale": False}, 4),
        ({"size": 64}, None),
    ],
)
def test_a_transformers_folder_states_its_normalisation_or_is_refused(stated, expected, tmp_path):
    FAMILIES["VGG"].build(keras_hub.models).save_to_preset(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    with pytest.raises(uq.InputError, match="--option 'normalization=") if expected is None else nullcontext():
        white = backbones.load_backbone(str(tmp_path), (64, 64), None, None).normalize(np.full((1, 1, 1, 3), 255.0))
        np.testing.assert_allclose(white, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ResNet18", "resnet18"),
        ("dino-v2-small", "dinov2-small"),
        ("bayesain_cnn", "bayesian-cnn"),
        ("eficientnetb0", "efficientnetb0"),
        ("densenet_121_imagnet", "densenet_121_imagenet"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(typed, meant):
    with pytest.raises(uq.InputError, match=f"no model '{typed}'. Did you mean '{meant}'"):
        uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone=typed)


def test_the_suggested_names_include_every_model_of_our_own():
    from tfp_uq.models.registry import ARCHITECTURES

    for name in ARCHITECTURES:
        with pytest.raises(uq.InputError, match=f"Did you mean '{name}'"):
            backbones.load_backbone(f"{name}x", (64, 64), None, None)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["downloaded file", "saved again", "scratch"])
def test_efficientnet_from_a_file_is_the_network_that_keras_would_download(origin, tmp_path, monkeypatch):
    def build(weights):
        return keras.applications.EfficientNetB0(include_top=False, weights=weights, input_shape=(64, 64, 3))

    network, path = build(None), tmp_path / "b0.weights.h5"
    if origin == "downloaded file":
        network.layers[2].set_weights([np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225]), np.array(0)])
    network.save_weights(path)
    if origin != "scratch":
        monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: str(path))
        network = build("imagenet")
    if origin == "saved again":
        network.save_weights(path)
    loaded = backbones.load_backbone("efficientnetb0", (64, 64), path, None).network
    images = lesions(1, side=64)[0].astype("float32")
    stems = (keras.Model(each.input, each.get_layer("stem_conv").output)(images) for each in (loaded, network))
    np.testing.assert_allclose(*stems, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ConvNeXtTiny", "EfficientNetV2B0", "InceptionV3", "MobileNetV3Small", "Xception"])
def test_an_application_answers_alike_after_loading(name, tmp_path):
    getattr(keras.applications, name)(include_top=False, weights=None).save_weights(tmp_path / "own.weights.h5")
    model = uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone=name, weights=tmp_path)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(*(each.get_layer("trunk")(IMAGES[:1]) for each in (reloaded, model)))


@pytest.mark.parametrize("name", ["vgg16", "resnet18"])
def test_missing_weights_say_how_to_supply_them(name, tmp_path):
    (tmp_path / "broken.weights.h5").write_text("not weights")
    with pytest.raises(uq.InputError, match="--weights"):
        uq.models.pretrained((32, 32, 3), 2, num_examples=1, backbone=name, weights=tmp_path)


@pytest.fixture(scope="module")
def frozen(preset, patients_folder, tmp_path_factory):
    """A cross-fitted study, and the sizes of the batches that were looked up in the cache, and computed."""
    folder, seen, computed, features = tmp_path_factory.mktemp("frozen"), [], [], FeatureCache.features

    def counting(cache, images, run):
        seen.append(len(images))
        return features(cache, images, lambda new: computed.append(len(new)) or run(new))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFP_UQ_CACHE", str(folder / "cache"))
        patch.setattr(FeatureCache, "features", counting)
        options = {"epochs": 8, "batch_size": 16, "folds": 2, "draws": 4}
        yield uq.train(patients_folder, folder / "study", model=preset, **options), seen, computed


def test_a_frozen_trunk_sees_each_image_once_and_its_study_stands_alone(frozen, patients_folder):
    study, seen, computed = frozen
    assert sum(seen) == sum(computed) == 320
    stored = study.predictions("test")
    assert uq.evaluation.metrics(stored)["auc"] > 0.9
    again = study.predict([patients_folder / file for file in stored.columns["file"]])
    np.testing.assert_allclose(again.probabilities, stored.probabilities, atol=1e-4)
    np.testing.assert_allclose(again.scores["unfamiliarity"], stored.scores["unfamiliarity"], atol=1e-2)


def test_its_model_opens_in_a_new_process_with_stock_keras_and_no_network(frozen, tmp_path):
    code = "import sys, tfp_uq.layers, keras; print(keras.saving.load_model(sys.argv[1], safe_mode=True).name)"
    assert python(code, frozen[0].path / "model.keras", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)) == "pretrained"


@pytest.mark.usefixtures("without_decoder")
def test_a_cross_fitted_study_exports_all_its_members_or_says_that_it_has_one(frozen, tmp_path):
    study, alone = frozen[0], uq.Study.load(frozen[0].path, one_member=True)
    version = uq.export(study, tmp_path).path
    answer, local = answers(version, IMAGES), study.decide(IMAGES)
    for name in ("probabilities", "epistemic"):
        np.testing.assert_allclose(answer[name], getattr(local, name), atol=1e-5)
    assert "One of 2" not in (version / "assets.extra" / "MODEL_CARD.md").read_text()
    assert "One of 2" in model_card(Served(alone.predictor, alone.policy), alone, signatures=True)
    assert not np.allclose(alone.decide(IMAGES).probabilities, local.probabilities, atol=1e-4)


def test_train_tune_compare_and_adapt_share_the_features(frozen, preset, patients_folder, tmp_path, monkeypatch):
    """Each is stopped once it has them."""
    study, build = uq.Study.load(frozen[0].path), FrozenFeatures.__init__

    def stopping(*arguments):
        build(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(FrozenFeatures, "__init__", stopping)
    study.arrays = study.arrays | {"seen/patient": np.zeros(0, "<u8"), "seen/digest": np.zeros(0, "<u8")}
    for command in (
        lambda: uq.train(patients_folder, tmp_path / "again", model=preset, seed=1),
        lambda: uq.tuning.tune(patients_folder, tmp_path / "tuned", model=preset),
        lambda: uq.compare(patients_folder, [preset], tmp_path / "compared"),
        lambda: study.adapt(patients_folder, tmp_path / "adapted"),
    ):
        with pytest.raises(KeyboardInterrupt):
            command()
    assert sum(frozen[2]) == 320


def test_without_its_download_train_stops_and_names_the_ways_out(monkeypatch, tmp_path):
    monkeypatch.setitem(backbones.PRESETS, "dinov2-small", str(tmp_path))
    cases = uq.data.load(lesions(40)[:2], size=128)
    with pytest.raises(uq.InputError, match=r"--weights PATH.*--model compact-cnn"):
        uq.train(cases, tmp_path / "study")
    with pytest.raises(uq.InputError, match="--weights"):
        uq.train(cases, tmp_path / "study", model="dinov2-small")
