import io
import struct
import zipfile

import pytest
from dump_archives import packed

from scopeir import ScopeIRError
from scopeir.core import archive as archive_module
from scopeir.core import files
from scopeir.core.archive import Archive

MEMBERS = {"data/0": bytes(range(200)), "größe.json": b'\xef\xbb\xbf{"a": 1}', "empty": b""}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("form", ["path", "bytes", "buffer", "file"])
def test_every_source_reads_alike_and_storages_outlive_it(form, compression, tmp_path):
    path = tmp_path / "a.zip"
    path.write_bytes(data := packed(MEMBERS, compression))
    with path.open("rb") as file:
        file.seek(3)
        archive = Archive({"path": path, "bytes": data, "buffer": io.BytesIO(data), "file": file}[form])
    assert (archive.root, list(archive.members)) == ("archive", list(MEMBERS))
    assert archive.read_json("größe.json") == {"a": 1}
    storages = {name: archive.storage(name) for name in MEMBERS}
    del archive
    assert {name: bytes(storage.read()) for name, storage in storages.items()} == MEMBERS
    assert storages["data/0"].read().readonly


def test_the_offset_of_a_stored_member():
    data = packed(MEMBERS)
    assert data[Archive(data).offset("data/0") :].startswith(MEMBERS["data/0"])


def test_a_flat_archive_has_no_root_and_macos_litter_is_no_root_either():
    assert list(Archive(packed(MEMBERS, root="")).members) == list(MEMBERS)
    assert "version" in Archive(packed({"m/": b"", "m/version": b"1", "__MACOSX/m/._version": b""}, root=""))


def test_every_truncation_is_a_clear_error():
    data = packed(MEMBERS)
    for size in range(4, len(data)):
        with pytest.raises(ScopeIRError, match="truncated or corrupt"):
            Archive(data[:size])


def test_every_changed_byte_gives_the_content_or_an_error():
    data = packed({"a": b"abc" * 20}, zipfile.ZIP_DEFLATED)
    for position in range(len(data)):
        for value in (0, 0xFF, data[position] ^ 1):
            try:
                archive = Archive(data[:position] + bytes([value]) + data[position + 1 :])
                assert all(archive.read(name) == b"abc" * 20 for name in archive.members)
            except ScopeIRError:
                pass


@pytest.mark.parametrize(
    ("source", "message"),
    [(b"hello", "not a zip archive"), ("no such file", "cannot read"), (io.StringIO("a"), "text mode")],
)
def test_what_is_no_archive(source, message):
    with pytest.raises(ScopeIRError, match=message):
        Archive(source)


def test_limits(monkeypatch):
    monkeypatch.setattr(archive_module, "INFLATION_ALLOWANCE", 1000)
    bomb = packed({"a": bytes(1 << 20)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ScopeIRError, match="inflates to 1,048,576 bytes"):
        Archive(bomb).read("a")
    with pytest.raises(ScopeIRError, match="claim more bytes"):
        Archive(bomb.replace(struct.pack("<I", 1 << 20), struct.pack("<I", 1 << 31)))
    with pytest.raises(ScopeIRError, match="over the limit of 10"):
        Archive(packed(MEMBERS)).read("data/0", limit=10)
    with pytest.raises(ScopeIRError, match="compression method"):
        Archive(packed(MEMBERS, zipfile.ZIP_BZIP2)).read("data/0")
    monkeypatch.setattr(archive_module, "MAX_MEMBERS", 2)
    with pytest.raises(ScopeIRError, match="3 members"):
        Archive(packed(MEMBERS))


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(ScopeIRError, match="larger than the limit"):
        Archive("/dev/zero")


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_changed_weight_is_noticed_when_it_is_read(is_on_disk, tmp_path):
    data = packed(MEMBERS).replace(bytes([100, 101, 102]), bytes(3))
    (tmp_path / "a.zip").write_bytes(data)
    storage = Archive(tmp_path / "a.zip" if is_on_disk else data).storage("data/0")
    with pytest.raises(ScopeIRError, match="'data/0' is truncated or corrupt"):
        storage.read()
