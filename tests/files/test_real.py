"""Exports from instruments, byte for byte."""

import pytest

from piazzi.data.files import read


@pytest.mark.parametrize(
    ("file", "sheet", "shape", "names", "cell"),
    [
        (
            "co2_mm_mlo.txt",
            None,
            (787, 8),
            ["decimal date", "de-seasonalized", "#days", "st.dev of days"],
            ("monthly average", 315.7),
        ),
        ("cu_metal_rt.xdi", None, (408, 4), ["energy", "i0", "itrans"], ("mutrans", -1.3070486)),
        ("exampleDataBioLogic.mpt", None, (43, 18), ["Cs/µF", "Phase(Y)/deg"], ("freq/Hz", 1000.3201)),
        ("exampleDataCHInstruments.txt", None, (73, 5), ["Freq/Hz", "Z'/ohm"], ('Z"/ohm', -2.748)),
        ("short.lvm", None, (10, 4), ["X_Value", "Comment"], ("Excitation (Trigger)", 0.914018)),
        ("Multiskan Sky.xlsx", None, (101, 8), ["Reading", "G2"], ("A2", 1.1296)),
        ("Multiskan Sky.xlsx", "Raw data 340 nm", (707, 4), ["Well"], ("Raw absorbance", 1.1296)),
    ],
)
def test_real_files(reference, file, sheet, shape, names, cell):
    frame = read(reference / "real" / file, sheet=sheet)
    assert frame.shape == shape
    assert set(names) <= set(frame.columns)
    assert frame[cell[0]][0] == cell[1]
