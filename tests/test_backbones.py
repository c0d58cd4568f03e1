"""With small local presets and weights, so that nothing is downloaded."""

import keras
import keras_tuner
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import lesions, python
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


def test_a_transformer_predicts_explains_and_reloads(tmp_path):
    keras_hub.models.DINOV2Backbone(14, 6, 8, 2, 16, image_shape=(70, 70, 3)).save_to_preset(tmp_path / "dino")
    model = uq.models.pretrained((16, 16, 3), 2, num_examples=1, backbone="dinov2-small", weights=tmp_path / "dino")
    assert model.get_layer("trunk").output_shape == (None, 3 * 2 * 8)
    assert uq.explain(model, IMAGES, draws=2).mean.shape == (4, 16, 16)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(uq.predict(reloaded, IMAGES).logits, uq.predict(model, IMAGES).logits, atol=1e-5)


def test_an_application_loads_local_weights_with_its_own_preprocessing(tmp_path):
    network = keras.applications.VGG16(include_top=False, weights=None)
    network.save_weights(tmp_path / "vgg16.weights.h5")
    model = uq.models.pretrained((64, 64, 3), 2, num_examples=1, backbone="vgg16", weights=tmp_path)
    images = lesions(1, side=64)[0].astype("float32")
    expected = np.mean(network(keras.applications.vgg16.preprocess_input(images.copy())), (1, 2))
    np.testing.assert_allclose(model.get_layer("trunk")(images), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["vgg16", "resnet18"])
def test_missing_weights_say_how_to_supply_them(name, tmp_path):
    (tmp_path / "broken.weights.h5").write_text("not weights")
    with pytest.raises(uq.InputError, match="--weights"):
        uq.models.pretrained((32, 32, 3), 2, num_examples=1, backbone=name, weights=tmp_path)


def test_a_frozen_trunk_sees_each_image_once_and_its_study_stands_alone(preset, patients_folder, tmp_path, monkeypatch):
    from tfp_uq.inference import frozen

    seen, statistics = [], frozen.pixel_statistics
    monkeypatch.setattr(frozen, "pixel_statistics", lambda images: seen.append(len(images)) or statistics(images))
    study = uq.train(patients_folder, tmp_path / "study", model=preset, epochs=8, batch_size=16)
    assert sum(seen) == 320
    stored = study.predictions("test")
    assert uq.evaluation.metrics(stored)["auc"] > 0.9
    again = study.predict([patients_folder / file for file in stored.columns["file"]])
    np.testing.assert_allclose(again.probabilities, stored.probabilities, atol=1e-4)
    np.testing.assert_allclose(again.scores["unfamiliarity"], stored.scores["unfamiliarity"], atol=1e-2)
    assert uq.export(study, tmp_path / "served").largest_difference < 1e-4
    code = "import sys, tfp_uq; print(tfp_uq.Study.load(sys.argv[1]).model.name)"
    assert python(code, study.path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "empty")) == "pretrained"


def test_without_its_download_the_default_is_the_offline_model(monkeypatch, tmp_path):
    from tfp_uq.training.workflow import make_plan

    monkeypatch.setitem(backbones.PRESETS, "dinov2-small", str(tmp_path))
    cases = uq.data.load(lesions(40)[:2], size=128)
    plan = make_plan(cases, None, None, (), False, {})
    assert plan.recipe.model == "compact-cnn" and "dinov2-small could not be loaded" in plan.why
    with pytest.raises(uq.InputError, match="--weights"):
        make_plan(cases, None, "dinov2-small", (), False, {})
