import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ledger

FILES = sorted(Path("data").glob("*.csv"))


@pytest.fixture
def db(tmp_path):
    connection = ledger.connect(tmp_path / "ledger.db")
    yield connection
    connection.close()


def test_report_has_every_sale(db, tmp_path):
    ledger.import_files(db, FILES, tmp_path / "journal.txt")
    ledger.write_report(db, tmp_path / "report.txt")
    assert len((tmp_path / "report.txt").read_text().splitlines()) == 300


def test_missing_file_imports_nothing(db, tmp_path):
    with pytest.raises(FileNotFoundError):
        ledger.import_files(db, [FILES[0], tmp_path / "missing.csv"], tmp_path / "journal.txt")
    assert db.execute("select count(*) from sales").fetchone() == (0,)


@pytest.mark.parametrize("path", FILES[:10], ids=str)
def test_file_has_six_sales(path):
    assert len(path.read_text().splitlines()) == 6


def test_files_are_read_in_threads():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(Path.read_text, FILES))


def test_module_loads_alone():
    subprocess.run([sys.executable, "-c", "import ledger"], check=True, capture_output=True, timeout=60)
