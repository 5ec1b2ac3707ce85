import shutil

from leveret.raft.storage.fingerprint import fingerprint


def test_a_file_keeps_its_fingerprint_and_a_copy_has_another(tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"first")
    original = fingerprint(file)
    file.write_bytes(b"second")
    file.chmod(0o640)
    file = file.rename(tmp_path / "renamed")
    assert fingerprint(file) == original
    assert fingerprint(shutil.copy2(file, tmp_path / "copy")) != original
