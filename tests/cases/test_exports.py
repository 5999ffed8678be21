"""Each network exports, and the file agrees with PyTorch: `Export.folder` checks that as it fills the cache."""

import pytest

from tests.cases.zoo.cache import NAMES, Export
from tests.harness.tensors import tensor_files

QUICK = [Export(name, exporter) for name in NAMES for exporter in ("dynamo", "legacy")]
LONG = [Export(name, size="full") for name in ("resnet50", "bert_base")]
LONG += [export for name in NAMES for export in (Export(name, "dynamic"), Export(name, dtype="f16"))]


@pytest.mark.parametrize("export", QUICK + [pytest.param(export, marks=pytest.mark.full) for export in LONG], ids=str)
def test_export(export):
    folder = export.folder()
    data_sets = list(folder.glob("test_data_set_*"))
    assert (folder / export.file_name).is_file()
    assert len(data_sets) == (2 if export.exporter == "dynamic" else 1)
    assert all(tensor_files(data_set, role) for data_set in data_sets for role in ("input", "output"))
