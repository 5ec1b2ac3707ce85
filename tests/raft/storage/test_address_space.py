import subprocess
import sys

PROGRAM = """
import resource, shutil, sys
from pathlib import Path
from leveret.raft.storage.database import Database

resource.setrlimit(resource.RLIMIT_AS, (300 << 30, 300 << 30))  # About the largest gap among 512 GiB.
usage = shutil.disk_usage(sys.argv[1])._replace(total=250 * 10**9)
shutil.disk_usage = lambda _: usage
database = Database(Path(sys.argv[1]), print)
database.commit([], [(b"key", bytearray(b"value"))], [], lambda: None)
with database.reader() as reader:
    print(reader.get(b"key").decode())
"""


def test_a_large_volume_serves_a_machine_with_little_address_space(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True) == "value\n"
