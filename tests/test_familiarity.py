from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, stats
from sklearn.datasets import load_digits, load_sample_images

from tfp_uq.inference.familiarity import Familiarity, Mixture
from tfp_uq.inputs.image.statistics import pixel_statistics

SIDE = 32


def stained(count, seed):
    """Two stains with textures of their own, in varying amounts, under white light."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE, 2)), 0.7, axes=(1, 2))
    amounts = np.exp(fields * rng.uniform(1, 2, (count, 1, 1, 2)) + rng.normal(-1, 0.3, (count, 1, 1, 2)))
    return np.round(245 * np.exp(-amounts @ [[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]])).astype(np.float32)


def features_of(images, seed=0):
    """Features that know nothing of the images, so that only the pixel statistics can tell them apart."""
    return np.random.default_rng(seed).normal(size=(len(images), 16)).astype(np.float32)


def fit(images):
    return Familiarity.fit(pixel_statistics(images), features_of(images, seed=1))


def score(familiarity, images):
    images = np.asarray(images, np.float32)
    return familiarity.score(familiarity.statistics(pixel_statistics)(images), features_of(images))


def photographs(count):
    corners = np.random.default_rng(0).integers(0, 390, (count, 2))
    pictures = load_sample_images().images
    return np.stack([pictures[at % 2][y : y + SIDE, x : x + SIDE] for at, (y, x) in enumerate(corners)])


def in_colours_of(images, targets):
    def recolour(image, target):
        source, target = image.reshape(-1, 3).astype(float), target.reshape(-1, 3)
        had, wanted = (np.linalg.cholesky(np.cov(pixels.T) + 1e-3 * np.eye(3)) for pixels in (source, target))
        return (wanted @ np.linalg.solve(had, (source - source.mean(axis=0)).T)).T + target.mean(axis=0)

    return (
        np.reshape([recolour(*pair) for pair in zip(images, targets, strict=True)], images.shape).clip(0, 255).round()
    )


@pytest.fixture(scope="module")
def fitted():
    return fit(stained(1600, seed=0))


@pytest.fixture(scope="module")
def threshold(fitted):
    return np.quantile(score(fitted, stained(500, seed=1)), 0.98)


def test_new_images_have_a_median_of_0_and_a_95th_percentile_of_1(fitted):
    assert np.quantile(score(fitted, stained(1000, seed=2)), [0.5, 0.95]) == pytest.approx([0, 1], abs=0.2)


WRONG = {
    "blurred": lambda images: ndimage.gaussian_filter(images, 1.5, axes=(1, 2)).round(),
    "swapped": lambda images: images[..., ::-1],
    "grey": lambda images: images.mean(axis=-1, keepdims=True).repeat(3, axis=-1),
    "blank": lambda images: np.ones_like(images) * images.mean(axis=(1, 2), keepdims=True),
    "noise": lambda images: np.random.default_rng(0).uniform(0, 255, images.shape),
    "shuffled": lambda images: (
        np.random.default_rng(0).permutation(images.reshape(-1, SIDE**2, 3), 1).reshape(images.shape)
    ),
    "photographs": lambda images: photographs(len(images)),
    "recoloured photographs": lambda images: in_colours_of(photographs(len(images)), images),
}


@pytest.mark.parametrize("kind", WRONG)
def test_wrong_images_are_flagged(fitted, threshold, kind):
    assert np.mean(score(fitted, WRONG[kind](stained(100, seed=3))) > threshold) >= 0.95


def test_strange_features_are_flagged_in_familiar_pixels(fitted, threshold):
    images = stained(100, seed=3)
    assert (fitted.score(pixel_statistics(images), features_of(images) + 3) > threshold).all()


def test_a_few_blank_training_images_do_not_make_blur_familiar():
    def with_blanks(images):
        images[::21] = np.random.default_rng(0).normal(243, 1, images[::21].shape).round()
        return images

    familiarity = fit(with_blanks(stained(1000, seed=0)))
    limit = np.quantile(score(familiarity, with_blanks(stained(300, seed=1))), 0.98)
    assert np.mean(score(familiarity, WRONG["blurred"](stained(100, seed=2))) > limit) >= 0.95


def test_small_grey_images_are_told_from_noise_and_from_colour():
    digits = np.random.default_rng(0).permutation(load_digits().images * 255 / 16).astype(np.float32)[..., None]
    familiarity = fit(digits[:1000])
    limit = np.quantile(score(familiarity, digits[1000:]), 0.98)
    np.testing.assert_array_equal(pixel_statistics(digits[:5]), pixel_statistics(digits[:5].repeat(3, axis=-1)))
    for wrong in (WRONG["noise"](digits[:100]), digits[:100] * [1, 0.9, 0.9], 0 * digits[:100]):
        assert np.mean(score(familiarity, wrong) > limit) >= 0.95


def test_statistics_agree_with_scipy():
    image = stained(1, seed=0)
    red, green, blue = image[0].transpose(2, 0, 1).astype(float)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    found, values = pixel_statistics(image)[0], grey.ravel()
    shape = [np.log(grey.std()), np.arcsinh(stats.skew(values)), np.log(stats.kurtosis(values) + 4) / 4]
    np.testing.assert_allclose(found[9:12], shape, atol=1e-3)

    planes = (grey, red - blue, (red + blue) / 2 - green)
    grey, *tints = (plane.reshape(SIDE // 2, 2, SIDE // 2, 2).mean(axis=(1, 3)).ravel() for plane in planes)
    slopes = [stats.linregress(grey, tint).slope for tint in tints]
    left = [tint - slope * grey for tint, slope in zip(tints, slopes, strict=True)]
    line = [*slopes, *np.log(np.std(left, axis=1)), np.arctanh(np.corrcoef(left)[0, 1] / 1.01)]
    np.testing.assert_allclose(found[31:36], line, atol=0.05)


def test_detail_that_jpeg_drops_from_the_tints_changes_nothing():
    images = stained(5, seed=0)
    checks = np.indices((SIDE, SIDE)).sum(axis=0) % 2 * 2 - 1
    as_bright = checks[..., None] * np.array([0.587, -0.299, 0]) * 20
    np.testing.assert_allclose(pixel_statistics(images + as_bright), pixel_statistics(images), atol=1e-3)


def test_a_mixture_ranks_points_as_their_true_density_does():
    rng = np.random.default_rng(0)
    parts = [stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]]), stats.multivariate_normal([9, -9], 4)]
    samples = np.concatenate([parts[0].rvs(3600, rng), parts[1].rvs(400, rng)])
    points = np.concatenate([part.mean + rng.normal(0, 2, (200, 2)) for part in parts])
    density = np.logaddexp(np.log(0.9) + parts[0].logpdf(points), np.log(0.1) + parts[1].logpdf(points))
    assert stats.spearmanr(Mixture.fit(samples, 2).score(points), -density).statistic > 0.97


@pytest.mark.parametrize("count", [1, 2, 9, 200])
@pytest.mark.parametrize("shape", [(8, 8, 1), (4, 31, 3), (3, 20, 1), (5,), (6, 2)])
def test_few_or_identical_training_inputs_are_safe(count, shape):
    varied = np.random.default_rng(0).uniform(90, 110, (count, *shape)).astype(np.float32)
    for inputs in (varied, varied[:1].repeat(count, axis=0), np.full_like(varied, 100)):
        familiarity = Familiarity.fit(pixel_statistics(inputs), np.zeros((count, 4), np.float32))
        seen, other = (familiarity.score(pixel_statistics(x), np.zeros((count, 4))) for x in (inputs, inputs + 140))
        assert np.isfinite([seen, other]).all()
        assert other.min() > seen.max()


def test_twenty_training_images_tell_plainly_wrong_ones():
    familiarity = fit(stained(20, seed=0))
    limit = score(familiarity, stained(20, seed=1)).max()
    for kind in ("grey", "blank", "noise", "swapped", "photographs"):
        assert np.mean(score(familiarity, WRONG[kind](stained(40, seed=2))) > limit) >= 0.95, kind


@pytest.mark.parametrize("scale", [1 / 255, -1, 257])
def test_pixels_on_another_scale_give_finite_statistics(scale):
    assert np.isfinite(pixel_statistics(stained(20, seed=0) * scale)).all()


def test_an_answer_does_not_depend_on_the_batch():
    images = stained(400, seed=0)
    np.testing.assert_allclose(pixel_statistics(images)[-1:], pixel_statistics(images[-1:]), atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 8, 1), (51, 50, 3), (512, 512, 3)])
def test_a_graph_agrees_with_numpy(fitted, shape):
    rng = np.random.default_rng(0)
    noise = rng.uniform(0, 255, shape)
    tiled = np.tile(stained(1, seed=4)[0], (16, 16, 1))[: shape[0], : shape[1], : shape[2]]
    one_tint = noise[..., :1] * np.array([1, 0.2, 0.6])[: shape[2]]
    images = np.float32([tiled, noise, one_tint, 0 * noise, 0 * noise + 255, 0 * noise + tiled[0, 0]])
    features = features_of(images)

    @tf.function(input_signature=[tf.TensorSpec((None, *shape)), tf.TensorSpec((None, 16))], autograph=False)
    def served(images, features):
        return fitted.score(fitted.statistics(pixel_statistics)(images, keras.ops), features, keras.ops)

    np.testing.assert_allclose(served(images, features), score(fitted, images), atol=1e-3, rtol=1e-3)


def test_arrays_are_small_and_give_the_same_scores(fitted):
    arrays, images = fitted.to_arrays(), stained(20, seed=5)
    assert {array.dtype for array in arrays.values()} == {np.dtype(np.float32)}
    assert sum(array.nbytes for array in arrays.values()) < 200_000
    np.testing.assert_array_equal(score(Familiarity.from_arrays(arrays), images), score(fitted, images))


def test_a_released_study_keeps_its_scores():
    with np.load(Path(__file__).parent / "fixtures" / "study-v1" / "arrays.npz") as stored:
        arrays = {name.removeprefix("familiarity/"): stored[name] for name in stored if name.startswith("familiarity/")}
    familiarity, images = Familiarity.from_arrays(arrays), np.float32(np.arange(2304).reshape(3, 16, 16, 3) ** 2 % 251)
    features = np.tile(arrays["features_mean"], (3, 1))
    as_released = [13.34322, 13.296301, 13.319921]
    np.testing.assert_allclose(
        familiarity.score(familiarity.statistics(pixel_statistics)(images), features), as_released, rtol=1e-5
    )
    assert familiarity.to_arrays().keys() == arrays.keys()
