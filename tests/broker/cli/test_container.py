from pathlib import Path

import pytest

from leveret.broker.cli.container import ContainerError, find_data, read_mounts

ANONYMOUS = f"/var/lib/docker/volumes/{'a' * 64}/_data"


def test_mounts_are_read_with_their_spaces_and_without_those_that_cannot_be_written():
    lines = ["1 0 8:1 /x /a\\040b rw,relatime - ext4 /dev/sda1 rw", "2 0 8:1 /y /c ro,relatime - ext4 /dev/sda1 rw"]
    assert read_mounts("\n".join(lines)) == {Path("/a b"): "/x"}


@pytest.mark.parametrize(
    ("mounted", "expected"),
    [
        ([], "own"),
        (["rabbitmq"], "rabbitmq/leveret"),
        (["rabbitmq", "rabbitmq/mnesia"], "rabbitmq/mnesia/leveret"),
        (["rabbitmq/mnesia/rabbit@host"], "rabbitmq/mnesia/rabbit@host/leveret"),
    ],
)
def test_new_data_goes_in_the_volume_that_rabbitmq_would_use(tmp_path, mounted, expected):
    for name in mounted:
        (tmp_path / name).mkdir(parents=True)
    mounts = {Path("/"): "/", tmp_path / "own": ANONYMOUS} | {tmp_path / name: "/data" for name in mounted}
    environment = {"RABBITMQ_MNESIA_BASE": str(tmp_path / "rabbitmq/mnesia")}
    assert find_data(mounts, environment, tmp_path / "own") == tmp_path / expected


def test_its_own_folder_beside_rabbitmqs_counts_once(tmp_path):
    (tmp_path / "leveret").mkdir()
    (tmp_path / "leveret/format").touch()
    environment = {"RABBITMQ_MNESIA_BASE": str(tmp_path / "rabbitmq/mnesia")}
    assert find_data({}, environment, tmp_path / "leveret") == tmp_path / "leveret"


def test_data_that_is_there_is_never_passed_over(tmp_path):
    own, theirs = tmp_path / "own", tmp_path / "rabbitmq"

    def find(own_source):
        return find_data({own: own_source, theirs: "/b"}, {"RABBITMQ_MNESIA_BASE": str(theirs / "mnesia")}, own)

    own.mkdir()
    (own / "format").touch()
    assert find("/a") == own
    with pytest.raises(ContainerError, match="goes with this container"):
        find(ANONYMOUS)
    (theirs / "leveret").mkdir(parents=True)
    (theirs / "leveret/format").touch()
    with pytest.raises(ContainerError, match="in both"):
        find("/a")
