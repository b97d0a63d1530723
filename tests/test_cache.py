"""Downloads and the cache of parsed data."""

import functools
import hashlib
import http.server
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import samples

from hoplight.datasets.arxiv import ArxivDataModule
from hoplight.datasets.mutag import MUTAGDataModule
from hoplight.datasets.npz import NpzDataModule
from hoplight.datasets.planetoid import PlanetoidDataModule
from hoplight.datasets.tu import TUDataModule
from hoplight.messages import UserError


@pytest.fixture
def server(tmp_path):
    """Serves the test's folder on loopback, and lists what was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", asked
        httpd.shutdown()


def test_cache_follows_content_and_options_and_survives_damage(monkeypatch):
    reads, read = [], TUDataModule.read
    monkeypatch.setattr(TUDataModule, "read", lambda *args: reads.append(1) or read(*args))
    path = str(samples.tu_zip())
    with ThreadPoolExecutor(3) as pool:
        digests = set(pool.map(lambda fold: TUDataModule(path=path, fold=fold).dataset.hashes["data_hash"], range(3)))
    assert len(reads) == len(digests) == 1
    for file in Path("cache").glob("*.pt"):
        file.write_bytes(file.read_bytes()[:100])
    assert TUDataModule(path=path).dataset.hashes["data_hash"] in digests and len(reads) == 2
    assert TUDataModule(path=path, attributes=False).dataset.hashes["data_hash"] in digests and len(reads) == 3
    samples.tu_zip(graph_labels=[1] * 20 + [-1] * 11)
    assert TUDataModule(path=path).dataset.hashes["data_hash"] not in digests


@pytest.mark.parametrize("fanout", [None, [2, 2]])
def test_training_on_any_fold_reads_and_stores_a_graph_once(monkeypatch, fanout):
    reads, read = [], NpzDataModule.read
    monkeypatch.setattr(NpzDataModule, "read", lambda *args: reads.append(1) or read(*args))
    path = str(samples.npz())
    for fold in range(3):
        NpzDataModule(path, fold=fold, fanout=fanout).train_dataloader()
    assert len(reads) == len(list(Path("cache").glob("*.pt"))) == 1


def test_a_cache_that_cannot_be_written_is_done_without(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("HOPLIGHT_CACHE", "file/cache")
    assert len(MUTAGDataModule().dataset.y) == 188


def test_downloads_happen_once_and_are_checked(server, monkeypatch):
    (url, asked), archive = server, samples.arxiv_zip()
    monkeypatch.setattr(ArxivDataModule, "url", f"{url}/arxiv.zip")
    with pytest.raises(UserError, match="arxiv.zip .wrong checksum.*--data.path"):
        ArxivDataModule().files()
    monkeypatch.setattr(ArxivDataModule, "sha256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert ArxivDataModule().dataset.about["official"] and ArxivDataModule().files()
    assert len(asked) == 2


def test_a_cut_or_missing_download_is_not_kept(server, monkeypatch):
    monkeypatch.setattr(TUDataModule, "url", server[0] + "/{}.zip")
    with pytest.raises(UserError, match="HTTP 404"):
        TUDataModule("TOY").files()
    Path("TOY.zip").write_bytes(samples.tu_zip().read_bytes()[:500])
    with pytest.raises(UserError, match="no whole zip"):
        TUDataModule("TOY").files()
    samples.tu_zip()
    assert TUDataModule("TOY").dataset.graph_ptr.diff().tolist() == [3] * 30 + [0]


def test_offline_names_the_address_and_the_option(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))  # ours, and not listening
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setattr(PlanetoidDataModule, "url", url + "/{}")
        with pytest.raises(UserError, match=f"{url}/ind.cora.*--data.path"):
            PlanetoidDataModule().files()


@pytest.mark.parametrize("option", ["name", "size", "setup", "mode_of_reading"])
def test_an_option_is_in_the_key_even_if_lightning_has_an_attribute_of_its_name(option):
    class Source(NpzDataModule):
        def read(self, file):
            return replace(super().read(file), notes=[vars(self)[option]])

    for value in "one", "two":
        data = Source(path=str(samples.npz()) if value == "one" else "graph.npz")
        vars(data)[option] = value
        assert data.dataset.notes == [value]
