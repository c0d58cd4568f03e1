"""Our DINOv2 and its views, on a tiny network in the published format."""

import json

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import lesions
from tfp_uq.inference.frozen import Encoder, FrozenFeatures
from tfp_uq.layers.transformer import _bicubic
from tfp_uq.layers.views import HalfTurn, views_of
from tfp_uq.models.parts import IMAGENET
from tfp_uq.models.transfer import pretrained_trunk
from tfp_uq.training.recipes import Recipe
from tfp_uq.training.views import best_views

safetensors = pytest.importorskip("safetensors.numpy")
WIDTH, PATCH, SIDE = 8, 14, 70
IMAGES = lesions(4, SIDE)[0].astype("float32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("dinov2"), np.random.default_rng(0)
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 26, WIDTH),
    }
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH), "layernorm": (WIDTH,)}
    for block in (f"encoder.layer.{at}" for at in range(2)):
        shapes |= {f"{block}.layer_scale{at}.lambda1": (WIDTH,) for at in "12"}
        square = ("attention.query", "attention.key", "attention.value", "output.dense")
        layers |= {f"{block}.attention.{name}": (WIDTH, WIDTH) for name in square}
        layers |= {f"{block}.norm{at}": (WIDTH,) for at in "12"}
        layers |= {f"{block}.mlp.fc1": (4 * WIDTH, WIDTH), f"{block}.mlp.fc2": (WIDTH, 4 * WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f") for name, shape in shapes.items()}
    safetensors.save_file(weights, folder / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "patch_size": PATCH, "image_size": SIDE, "mlp_ratio": 4}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "layerscale_value": 1.0, "use_swiglu_ffn": False}
    (folder / "config.json").write_text(json.dumps(config | {"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0}))
    return folder


@pytest.fixture(scope="module")
def trunk(folder):
    return pretrained_trunk((SIDE, SIDE, 3), "dinov2-small", folder, views=True)


def test_its_features_are_keras_hubs_with_and_without_xla(folder, trunk):
    network = pytest.importorskip("keras_hub").models.Backbone.from_preset(str(folder), image_shape=(SIDE, SIDE, 3))
    tokens = np.asarray(network({"images": (IMAGES - IMAGENET[0]) / IMAGENET[1]}))
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1), tokens[:, 1:].std(axis=1)])
    plain = views_of(trunk)[0]
    for features in (plain(IMAGES), Encoder(plain)(IMAGES)):
        np.testing.assert_allclose(features[:, -3 * WIDTH :], expected, atol=1e-4)


def test_positions_are_interpolated_by_the_cubic_that_they_were_trained_with():
    np.testing.assert_allclose(_bicubic(5, 5), np.eye(5), atol=1e-7)
    np.testing.assert_allclose(_bicubic(8, 4)[1], np.array([0, -3, 19, 19, -3, 0, 0, 0]) / 32)
    np.testing.assert_allclose(_bicubic(37, 9).sum(axis=1), 1, atol=1e-6)


def test_the_second_view_is_the_same_network_on_a_turned_and_enlarged_image(folder, trunk, tmp_path):
    larger = uq.layers.resize.Resize((98, 98))(IMAGES[:, ::-1, ::-1].copy())
    views = (
        views_of(trunk)[0](IMAGES),
        views_of(pretrained_trunk((98, 98, 3), "dinov2-small", folder, views=True))[0](larger),
    )
    trunk.save(tmp_path / "trunk.keras")
    reloaded = keras.saving.load_model(tmp_path / "trunk.keras")
    assert reloaded.count_params() == views_of(trunk)[0].count_params()
    for features in (reloaded(IMAGES), Encoder(reloaded).cached(IMAGES)):
        np.testing.assert_allclose(features, np.mean(views, axis=0), atol=1e-4)


def test_turned_tokens_are_put_back_where_their_patches_are():
    grid = np.arange(9.0).reshape(1, 3, 3, 1)
    tokens = np.hstack([[[[-1]]], np.reshape(HalfTurn()(grid), (1, 9, 1))])
    np.testing.assert_array_equal(np.ravel(HalfTurn(1)(tokens)), np.arange(-1, 9))


@pytest.mark.parametrize("side_matters", [True, False])
def test_validation_drops_the_turned_view_only_where_it_misleads(side_matters):
    """The trunk reads a noisy corner. Its second view reads the opposite one."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    images = rng.normal(128, 20, (600, 8, 8, 3))
    images[:, 0, 0] += 20 * labels[:, None]
    images[:, -1, -1] += 20 * (1 - labels if side_matters else labels)[:, None]
    pixels = keras.Input((8, 8, 3))
    mean = keras.layers.Average(name="views")([pixels[:, 0, 0], HalfTurn()(pixels)[:, 0, 0]])
    split = uq.data.load(images.clip(0, 255).astype("uint8"), labels).split()
    recipe = Recipe("dinov2-small", epochs=8, learning_rate=0.05, options={"prior_scale": 1.0})
    chosen = best_views(recipe, split, FrozenFeatures(keras.Model(pixels, mean, name="trunk"), split))
    assert len(views_of(chosen.trunk)) == 2 - side_matters
    assert ("seen once" in chosen.facts["Views"]) == side_matters
    np.testing.assert_allclose(chosen.of(split.test), chosen.trunk(split.test.images()), atol=1e-3)


def test_a_damaged_file_of_weights_is_named(folder, tmp_path):
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    (tmp_path / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:999])
    with pytest.raises(uq.InputError, match=r"whole model\.safetensors"):
        pretrained_trunk((SIDE, SIDE, 3), "dinov2-small", tmp_path)
