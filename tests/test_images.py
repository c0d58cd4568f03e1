import struct
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps

import tfp_uq as uq
from tests.helpers import save
from tfp_uq.data import read_image
from tfp_uq.inputs.image.resizing import resize

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = RNG.integers(0, 65536, (6, 9, 3), np.uint16)


def write_dicom(path, values, interpretation="MONOCHROME2", bits=16, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.PatientName = pydicom.uid.SecondaryCaptureImageStorage, "Secret^Name"
    scan.set_pixel_data(values, interpretation, bits)
    scan.update(tags)
    scan.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("size", [(4, 4), (13, 20), (3, 30)])
def test_resizing_is_pillows_float_bilinear(size):
    expected = Image.fromarray(COLOUR[..., 0].astype("float32")).resize(size[::-1], Image.BILINEAR)
    np.testing.assert_allclose(resize(COLOUR.astype("float32"), size)[..., 0], expected, atol=1e-3)


def test_versions_of_one_picture_agree(tmp_path):
    grey = Image.fromarray(COLOUR[..., 0])
    for mode, suffix in (("L", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("P", "png"), ("LA", "png"), ("CMYK", "tif")):
        grey.convert(mode).save(tmp_path / f"{mode}.{suffix}")
        np.testing.assert_array_equal(read_image(tmp_path / f"{mode}.{suffix}"), COLOUR[..., [0, 0, 0]])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_exif_orientation_is_applied(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"a.{suffix}", COLOUR, exif=exif)
    np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (imagecodecs.png_encode(DEEP), DEEP / 257),
        (imagecodecs.png_encode(DEEP[..., 0].copy()), DEEP[..., :1] / 257),
        (imagecodecs.tiff_encode(DEEP, photometric="rgb"), DEEP / 257),
        (imagecodecs.tiff_encode(DEEP[..., 0].copy(), byteorder=">"), DEEP[..., :1] / 257),
        (imagecodecs.tiff_encode(DEEP[..., 0].copy(), photometric="miniswhite"), 255 - DEEP[..., :1] / 257),
        (imagecodecs.tiff_encode((DEEP[..., 0] - 32768.0).astype("int16")), DEEP[..., :1] / 257),
        (imagecodecs.tiff_encode((DEEP[..., 0] - 32768.0).astype("int16"), byteorder=">"), DEEP[..., :1] / 257),
        (
            imagecodecs.tiff_encode((DEEP[..., 0] - 32768.0).astype("int16"), byteorder=">", compression="lzw"),
            DEEP[..., :1] / 257,
        ),
        (imagecodecs.tiff_encode((COLOUR[..., 0] - 128.0).astype("int8")), COLOUR[..., :1]),
    ],
    ids=range(9),
)
def test_deep_pixels_keep_every_bit(content, expected, tmp_path):
    (tmp_path / "image").write_bytes(content)
    np.testing.assert_allclose(read_image(tmp_path / "image"), np.broadcast_to(expected, (6, 9, 3)), atol=1e-3)


def test_intensity_rules(tmp_path):
    path = save(tmp_path / "a.png", np.array([[1000, 2000, 3000]], np.uint16))
    assert read_image(path, intensity=(0, 4000))[0, :, 0].tolist() == pytest.approx([63.75, 127.5, 191.25])
    assert read_image(path, intensity="stretch")[0, :, 0].tolist() == pytest.approx([0, 127.5, 255])
    with pytest.warns(UserWarning, match="uses little of its 16 bits"):
        read_image(path)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("i4", 1000, 90_000), ("u4", 0, 4e9), ("f4", 0, 1), ("f4", -900, 900)]
)
def test_a_tiff_that_declares_no_depth_is_never_clipped_in_silence(dtype, low, high, tmp_path):
    for number in range(40):
        values = np.linspace(low, high, 64).reshape(8, 8).astype(dtype)
        values[1, 1] = low + (high - low) * number / 40
        path = tmp_path / str(number % 2) / f"{number}.tif"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(imagecodecs.tiff_encode(values))
    with pytest.warns(UserWarning, match="intensity="):
        read_image(path)
    with pytest.raises(uq.InputError, match="declares no bit depth"):
        uq.data.Preprocessing().read(path)
    fitted = uq.data.load(tmp_path).split().test.preprocessing
    np.testing.assert_allclose(fitted.read(path)[..., 0], (values - low) / (high - low) * 255, atol=1e-3)


def test_one_range_is_fitted_on_training_images_only():
    images = np.arange(40, dtype=np.uint16)[:, None, None] * 10 + np.array([[0, 2000]] * 8, np.uint16).repeat(4, 1)
    split = uq.data.load((images, np.arange(40) % 2)).split()
    seen = images[split.train.table.index]
    assert split.test.preprocessing.intensity == (seen.min(), seen.max())
    expected = np.clip((images[split.test.table.index] - float(seen.min())) * 255 / np.ptp(seen), 0, 255)
    np.testing.assert_allclose(split.test.images()[..., 0], expected, atol=1e-3)


def test_dicom_is_rescaled_windowed_and_inverted(tmp_path):
    stored = np.array([[0, 432, 532, 632, 4095]], np.uint16)
    ct = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": 40.5, "WindowWidth": 401}
    assert read_image(write_dicom(tmp_path / "a", stored, **ct))[0, :, 0].tolist() == pytest.approx(
        [0, 0, 127.5, 255, 255]
    )
    assert read_image(write_dicom(tmp_path / "b", stored, "MONOCHROME1", **ct))[0, :, 0].tolist() == pytest.approx(
        [255, 255, 127.5, 0, 0]
    )
    np.testing.assert_allclose(
        read_image(write_dicom(tmp_path / "c", stored, bits=12))[..., 0], stored / 4095 * 255, 1e-6
    )


def test_several_frames_are_never_cut_silently(tmp_path):
    frames = np.stack([COLOUR[..., 0], COLOUR[..., 1]])
    paths = [
        save(tmp_path / f"a.{suffix}", frames[0], save_all=True, append_images=[Image.fromarray(frames[1])])
        for suffix in ("tif", "png")
    ]
    for path in (*paths, write_dicom(tmp_path / "a.dcm", frames, bits=8)):
        with pytest.raises(uq.InputError, match="2 pages or frames"):
            read_image(path)
        np.testing.assert_array_equal(read_image(path, frame=1)[..., 0], frames[1])


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"hello", "not a readable"),
        (imagecodecs.png_encode(COLOUR)[:90], "truncated"),
        (png_claiming(11_000, 10_000), "limit of 100 megapixels"),
        (png_claiming(90_000, 90_000), "limit of 100 megapixels"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_its_cause(content, cause, tmp_path):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(uq.InputError, match=f"bad.png.*{cause}"):
        read_image(tmp_path / "bad.png")


def test_fusion_takes_each_region_from_its_sharp_plane():
    from scipy import ndimage

    sharp = RNG.uniform(0, 255, (40, 60, 3)).astype("float32")
    planes = [ndimage.gaussian_filter(sharp, 2, axes=(0, 1)) for _ in range(2)]
    planes[0][:, :30], planes[1][:, 30:] = sharp[:, :30], sharp[:, 30:]
    assert (uq.data.fuse_focal_stack(planes) == sharp).mean() > 0.95


@pytest.mark.filterwarnings("ignore:.*uses little")
def test_every_real_file_is_read_right_or_refused(shared):
    found, refused = {}, set()
    for path in (shared / "formats").glob("*/*"):
        try:
            found[path.name] = read_image(path)
        except uq.InputError:
            refused.add(path.name)
    assert refused == {"LICENSE", "multipage.tiff", "SC_rgb_rle_2frame.dcm"}
    for first, second, tolerance in (
        ("Landscape_1.jpg", "Landscape_3.jpg", 4),
        ("Landscape_1.jpg", "Landscape_6.jpg", 4),
        ("pil_sample_cmyk.jpg", "pil_sample_rgb.jpg", 6),
        ("MR_small.dcm", "MR_small_RLE.dcm", 0),
        ("basi0g16.png", "basn0g16.png", 0),
        ("hopper.bmp", "hopper.tif", 0),
    ):
        assert np.abs(found[first] - found[second]).mean() <= tolerance
    for name, sign in (("6154", -1), ("RG3_J2KI.dcm", -1), ("CT_small.dcm", 1), ("vlut_04.dcm", 1)):
        scan = pydicom.dcmread(shared / "formats" / "dicom" / name)
        shown = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(scan.pixel_array, scan), scan)
        assert sign * np.corrcoef(shown.ravel(), found[name][..., 0].ravel())[0, 1] > 0.999
