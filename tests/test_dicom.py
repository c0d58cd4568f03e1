"""Lawful but unusual DICOM, against values worked out here."""

import io
import struct

import imagecodecs
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

import tfp_uq as uq
from tfp_uq.data import read_image
from tfp_uq.data.overlap import check_no_overlap
from tfp_uq.inputs.image.decoding import decode, looks_like_image

RAMP = np.arange(256).reshape(16, 16)
BYTES, TWELVE_BITS = RAMP.astype("u1"), (16 * RAMP).astype("u2")
COLOURS = np.stack([np.arange(256), np.arange(256)[::-1], np.arange(256) ** 2 % 251], axis=-1)
PICTURE = COLOURS[RAMP].astype("u1")


@pytest.fixture
def write(tmp_path):
    def write(values, bits, interpretation="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, frame=None, **tags):
        scan = pydicom.Dataset()
        scan.SOPClassUID = uid.SecondaryCaptureImageStorage
        scan.set_pixel_data(values, interpretation, bits)
        scan.file_meta.TransferSyntaxUID = syntax
        if frame is not None:
            scan.PixelData = encaps.encapsulate([bytes(frame)])
        elif not syntax.is_little_endian:
            scan.PixelData = values.byteswap().tobytes()
        scan.update(tags)
        pydicom.dcmwrite(tmp_path / "scan", scan, enforce_file_format=True)
        return tmp_path / "scan"

    return write


def table(entries, first, bits, dtype="<u2"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW" if dtype else "US", entries.astype(dtype).tobytes() if dtype else entries.tolist())
    return [item]


def assert_grey(path, expected, **options):
    np.testing.assert_allclose(read_image(path, **options)[..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "<u2", None])
def test_an_8_bit_voi_table_may_be_longer_than_256_entries(dtype, write):
    entries = np.sqrt(np.arange(4096) * 15).astype(int)
    assert_grey(write(TWELVE_BITS, 12, VOILUTSequence=table(entries, 0, 8, dtype)), entries[TWELVE_BITS])


def test_a_voi_table_may_start_below_zero(write):
    path = write(BYTES, 8, RescaleSlope=1, RescaleIntercept=-100, VOILUTSequence=table(np.arange(200), 2**16 - 50, 8))
    assert_grey(path, np.clip(RAMP - 50, 0, 199))


@pytest.mark.parametrize(("bits", "dtype"), [(8, "u1"), (12, "<u2"), (16, ">u2")])
def test_a_modality_table_of_any_depth(bits, dtype, write):
    entries = np.rint(np.linspace(0, 1, 4096) ** 2 * (2**bits - 1))
    syntax = uid.ExplicitVRBigEndian if dtype == ">u2" else uid.ImplicitVRLittleEndian
    path = write(TWELVE_BITS, 12, syntax=syntax, ModalityLUTSequence=table(entries, 0, bits, dtype))
    assert_grey(path, entries[TWELVE_BITS] * 255 / (2**bits - 1))


@pytest.mark.parametrize(
    ("bits", "dtype", "factor"),
    [(8, "u1", 1), (8, "<u2", 1), (8, ">u2", 1), (8, "<u2", 256), (16, "<u2", 1), (16, "<u2", 257), (16, ">u2", 256)],
)
def test_a_palette_keeps_its_colours(bits, dtype, factor, write):
    tags = {"syntax": uid.ExplicitVRBigEndian} if dtype == ">u2" else {}
    for colour, entries in zip(("Red", "Green", "Blue"), COLOURS.T, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{colour}PaletteColorLookupTableData"] = (entries * factor).astype(dtype).tobytes()
    image = read_image(write(RAMP.astype("u2"), 16, "PALETTE COLOR", **tags))
    np.testing.assert_allclose(image, PICTURE, atol=1 if factor == 256 else 1e-3)


def test_a_segmented_palette(write):
    tags = {}
    for colour in ("Red", "Green", "Blue"):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"Segmented{colour}PaletteColorLookupTableData"] = struct.pack("<6H", 0, 1, 65535, 1, 255, 0)
    assert_grey(write(BYTES, 8, "PALETTE COLOR", **tags), 255 - RAMP)


@pytest.mark.parametrize(
    ("interpretation", "shape", "expected"),
    [("MONOCHROME2", "IDENTITY", RAMP), ("MONOCHROME2", "INVERSE", 255 - RAMP), ("MONOCHROME1", "INVERSE", 255 - RAMP)],
)
def test_an_image_is_inverted_at_most_once(interpretation, shape, expected, write):
    assert_grey(write(BYTES, 8, interpretation, PresentationLUTShape=shape), expected)


def test_empty_tags_are_absent_ones(write):
    empty = dict.fromkeys(["RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "PixelPaddingValue"])
    assert_grey(write(BYTES, 8, VOILUTSequence=[pydicom.Dataset()], **empty), RAMP)
    assert_grey(write(BYTES, 8, RescaleIntercept=-100, WindowCenter=28, WindowWidth=256), RAMP)


def test_padding_sets_no_range(write):
    values = np.where(RAMP < 16, RAMP - 3000, RAMP).astype("i2")
    path = write(values, 16, PixelPaddingValue=-3000, PixelPaddingRangeLimit=-2900, RescaleSlope=2, RescaleIntercept=5)
    assert_grey(path, np.maximum(RAMP - 16, 0) * 255 / 239, intensity="stretch")


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
@pytest.mark.parametrize("start", ["marker", "file header", "data set"])
def test_a_file_needs_no_preamble_and_no_extension(syntax, start, write):
    path = write(TWELVE_BITS, 12, syntax=syntax)
    content = path.read_bytes()
    skipped = {"marker": 128, "file header": 132, "data set": 144 + int.from_bytes(content[140:144], "little")}
    path.write_bytes(content[skipped[start] :])
    assert looks_like_image(path)
    assert_grey(path, TWELVE_BITS / 4095 * 255)


def in_three_scans(picture):
    """JPEG-LS with one plane after another."""
    planes = [imagecodecs.jpegls_encode(picture[..., at].copy()) for at in range(3)]
    scans = [plane[plane.index(b"\xff\xda") : -2] for plane in planes]
    header = b"\xff\xd8\xff\xf7" + struct.pack(">HBHHB", 17, 8, *picture.shape) + b"\1\x11\0\2\x11\0\3\x11\0"
    return header + b"".join(scan[:5] + bytes([at + 1]) + scan[6:] for at, scan in enumerate(scans)) + b"\xff\xd9"


def lossless(values, bits, predictor):
    space = "RGB" if values.ndim == 3 else None
    return imagecodecs.jpeg8_encode(
        values, lossless=True, predictor=predictor, bitspersample=bits, colorspace=space, outcolorspace=space
    )


SIGNED = (250 * (RAMP - 128)).astype("i2")
COMPRESSED = [
    *((uid.JPEGLossless, TWELVE_BITS, 12, lossless(TWELVE_BITS, 12, predictor), 0) for predictor in (4, 6, 7)),
    (uid.JPEGLosslessSV1, TWELVE_BITS // 4, 10, lossless(TWELVE_BITS // 4, 10, 1), 0),
    (uid.JPEGLosslessSV1, SIGNED, 16, lossless(SIGNED.view("u2"), 16, 1), 0),
    (uid.JPEGLosslessSV1, SIGNED // 16, 12, lossless((SIGNED // 16).view("u2") & 4095, 12, 1), 0),
    (uid.JPEGLosslessSV1, PICTURE, 8, lossless(PICTURE, 8, 1), 0),
    (uid.JPEGLSLossless, SIGNED, 16, imagecodecs.jpegls_encode(SIGNED.view("u2")), 0),
    (uid.JPEGLSLossless, PICTURE, 8, imagecodecs.jpegls_encode(PICTURE), 0),
    (uid.JPEGLSLossless, PICTURE, 8, in_three_scans(PICTURE), 0),
    (uid.JPEGLSNearLossless, BYTES, 8, imagecodecs.jpegls_encode(BYTES, level=2), 2),
    (uid.JPEGExtended12Bit, TWELVE_BITS, 12, imagecodecs.jpeg8_encode(TWELVE_BITS, level=100, bitspersample=12), 2),
]


@pytest.mark.parametrize(("syntax", "values", "bits", "frame", "tolerance"), COMPRESSED, ids=range(len(COMPRESSED)))
def test_compressed_pixels(syntax, values, bits, frame, tolerance, write):
    path = write(values, bits, "RGB" if values.ndim == 3 else "MONOCHROME2", syntax, frame)
    np.testing.assert_allclose(decode(path).values.squeeze().astype(int), values, atol=tolerance)


def test_a_colour_jpeg_is_converted_once_and_a_damaged_one_refused(write):
    Image.fromarray(PICTURE).save(encoded := io.BytesIO(), "JPEG", subsampling=0)
    frame = encoded.getvalue()
    image = read_image(write(PICTURE, 8, "YBR_FULL", uid.JPEGBaseline8Bit, frame))
    np.testing.assert_allclose(image, np.asarray(Image.open(encoded)), atol=1)
    for values, content in ((PICTURE, frame[:-40]), (PICTURE[:4], frame), (PICTURE.reshape(8, 32, 3), frame)):
        with pytest.raises(uq.InputError, match="cannot be read"):
            read_image(write(values, 8, "YBR_FULL", uid.JPEGBaseline8Bit, content))


def test_colours_that_are_not_understood_are_refused(write):
    with pytest.raises(uq.InputError, match="photometric interpretation"):
        read_image(write(PICTURE, 8, "RGB", PhotometricInterpretation="HSV"))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.JPEGLosslessSV1])
@pytest.mark.parametrize(("bits", "high", "sign"), [(12, 15, "u"), (12, 15, "i"), (10, 12, "u"), (10, 12, "i")])
def test_the_stored_bits_end_at_the_high_bit(syntax, bits, high, sign, write):
    values = RAMP * 2 ** (bits - 8) + 1 - (sign == "i") * 2 ** (bits - 1)
    words = np.full(RAMP.shape, 0b1010_0000_0000_0101)  # old files keep overlays in the bits that are left over
    for bit in range(bits):
        place = high + 1 - bits + bit
        words = words & ~(1 << place) | (values >> bit & 1) << place
    frame = lossless(words.astype("u2"), 16, 1) if syntax.is_compressed else None
    path = write(words.astype(f"{sign}2"), 16, syntax=syntax, frame=frame, BitsStored=bits, HighBit=high)
    np.testing.assert_array_equal(decode(path).values[..., 0], values)
    assert_grey(path, (values - values.min() + 1) * 255 / (2**bits - 1))


def test_a_high_bit_that_leaves_the_pixels_in_doubt_is_refused(write):
    low_already = {"syntax": uid.JPEGLosslessSV1, "frame": lossless(TWELVE_BITS, 12, 1)}
    for tags in ({"HighBit": 7}, {"HighBit": 16}, {"HighBit": 15, **low_already}):
        with pytest.raises(uq.InputError, match="HighBit"):
            read_image(write(TWELVE_BITS, 12, **tags))
    assert_grey(write(BYTES, 8, HighBit=8), RAMP)  # every bit is stored, so there is one way to read it


def test_files_of_one_patient_share_a_hash(write):
    def patient(values=BYTES, interpretation="MONOCHROME2", **tags):
        return decode(write(values, 8, interpretation, **tags)).patient

    # printf '%s' 'Graz\K-17' | sha256sum
    assert patient(PatientID="K-17", IssuerOfPatientID="Graz") == "2a4838dbf19f1d70"
    assert patient(PatientID="K-17") == patient(PICTURE, "RGB", PatientID=" K-17 ", IssuerOfPatientID="")
    others = [("", "K-17"), ("K", "-17"), ("Graz", "K-17"), ("", "ANON1"), ("", "anon0"), ("", "10"), ("", "007")]
    assert len({patient(IssuerOfPatientID=issuer, PatientID=name) for issuer, name in others} - {""}) == len(others)
    for name in (None, " ", "0", "000000", "Anonymous", "ANONYMIZED", "unknown", "N/A", "XXXX", "Patient ID", "---"):
        assert patient(PatientID=name, IssuerOfPatientID="Graz") == "", name
    assert patient() == ""


@pytest.fixture
def scans(write, tmp_path):
    def folder(name, ids):
        (tmp_path / name).mkdir()
        for at, patient in enumerate(ids):
            pixels = np.random.default_rng([at, *name.encode()]).integers(0, 256, (16, 16), np.uint8)
            write(pixels, 8, PatientID=patient).rename(tmp_path / name / f"{at:02}.dcm")
        return tmp_path / name, pd.DataFrame({"file": [f"{at:02}" for at in range(len(ids))]}).assign(
            label=lambda sheet: sheet.index % 2
        )

    return folder


def test_a_patients_files_stay_together_and_the_id_reaches_nothing(scans):
    folder, sheet = scans("set", [f"MRN{at // 3}" for at in range(24)])
    cases = uq.data.load(folder, sheet)
    assert pd.factorize(cases.patients)[0].tolist() == [at // 3 for at in range(24)]
    assert sum(len({int(file[:2]) // 3 for file in part.table.file}) for part in cases.split()) == 8
    told = cases.table.to_csv() + repr(cases.audit)
    assert "24 cases into 8 patients" in told and "by image" not in told
    assert "MRN" not in told and decode(folder / "00.dcm").patient[:8] not in told


def test_the_files_patients_join_the_sheets(scans):
    folder, sheet = scans("set", ["A", "A", "B", "B", "", "C", "C", ""])
    patients = uq.data.load(folder, sheet.assign(patient=["", "1", "2", "3", "3", "", "", ""])).patients.tolist()
    assert patients == ["1", "1", "2", "2", "2", patients[5], patients[5], ""] and patients[5].startswith("person-")


def test_one_id_for_all_files_is_ignored(scans):
    cases = uq.data.load(*scans("set", ["SITE7"] * 4))
    assert cases.patients is None and "was ignored" in str(cases.audit)


def test_sets_that_were_loaded_apart_overlap_only_where_their_patients_do(scans):
    first, other, shared = (uq.data.load(*scans(ids, ids)) for ids in ("AABB", "CCDD", "EEEB"))
    check_no_overlap(first, other)
    with pytest.raises(uq.InputError, match=r"1 cases by PatientID \(03\.dcm\)"):
        check_no_overlap(first, shared)
