import pytest

from ndtable import lookup

TOKENS = "str", lookup.TextFileIndex.WHOLE_LINE, "int64", lookup.TextFileIndex.LINE_NUMBER


@pytest.fixture
def read(tmp_path):
    """The entries of a vocabulary file with the given bytes."""

    def read(content, layout=TOKENS, **options):
        (tmp_path / "vocab.txt").write_bytes(content)
        init = lookup.TextFileInitializer(tmp_path / "vocab.txt", *layout, **options)
        keys, values = lookup.StaticHashTable(init, "" if layout[2] == "str" else 0).export()
        return dict(zip(keys.tolist(), values.tolist(), strict=True))

    return read
