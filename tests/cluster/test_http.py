"""Reading a Zarr from a web server, which may be slow, simple or failing."""

import shutil
import threading
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from gpufilt.formats.zarr import remote
from gpufilt.formats.zarr.downloads import Download, Downloads
from tests.cluster.servers import HOST, web_server
from tests.cluster.stores import contents, entries, noise, save_ngff, save_plain, validated, voxels
from tests.formats.helpers import read
from tests.formats.test_zarr_reading import IMAGE, SHARD, STORAGES, saved

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
FAULTS = [401, 403, 500, 503, "dropped", "short"]


@pytest.fixture
def server(in_empty_folder, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("NO_PROXY", HOST)
    with web_server() as running:
        yield running


@pytest.mark.parametrize("storage", STORAGES)
def test_any_storage_is_read_with_ranges_or_without(server, storage):
    saved("a.zarr", **STORAGES[storage])
    for server.has_ranges in True, False:
        found, info = read(f"{server.url}/a.zarr")
        assert_array_equal(found, IMAGE)
        assert not info.warnings


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_batch_gives_what_the_folder_would(gpufilt, server, version):
    save_ngff("my cells.zarr", noise((2, 7, 20, 22)), "czyx", (1, 4, 8, 16), version, lower=[(1, 1, 2, 2)])
    gpufilt("median -d local", "my cells.zarr")
    (line,) = gpufilt("median -d remote --json", url := f"{server.url}/my%20cells.zarr/").lines
    assert (line["input"], line["warnings"]) == (url, [])
    assert contents(line["output"]) == contents("local/my cells.zarr")
    assert len(validated(line["output"])[1]) == 2
    assert len(server.requests) == len(set(server.requests))
    assert HOST not in Path(line["output"], "zarr.json").read_text()


def test_chunks_are_asked_for_side_by_side_even_on_one_thread(gpufilt, server):
    image = save_plain("in.zarr", noise((4, 16, 16)), (2, 4, 8))
    all_sixteen = threading.Barrier(16, timeout=30)

    def hold_until_all_are_asked_for(method, path):
        if "/c/" in path:
            all_sixteen.wait()

    server.fault = hold_until_all_are_asked_for
    gpufilt(f"convert {server.url}/in.zarr -o out.npy --threads 1")
    assert_array_equal(np.load("out.npy"), image)


@pytest.mark.parametrize("crop", ["", "--crop z=1:7,x=:7"])
def test_later_blocks_chunks_are_asked_for_meanwhile_and_no_others(gpufilt, server, monkeypatch, crop):
    """Three blocks are under way, and their chunks come only once the fourth block's are asked for."""
    monkeypatch.setenv("GPUFILT_BLOCK_SHAPE", "1x16x16")
    image = save_plain("in.zarr", noise((8, 16, 16)), (1, 16, 8))
    first, is_asked_for = int(bool(crop)), threading.Event()

    def hold_the_first_round(method, path):
        if f"/c/{first + 3}/" in path:
            is_asked_for.set()
        is_early = any(f"/c/{first + z}/" in path for z in range(3))
        return 500 if is_early and not is_asked_for.wait(10) else None

    server.fault = hold_the_first_round
    gpufilt(f"convert {server.url}/in.zarr -o out.npy --threads 1 {crop}")
    assert_array_equal(np.load("out.npy"), image[1:7, :, :7] if crop else image)
    assert sum("/c/" in path for _, path in server.requests) == (6 if crop else 16)


def test_downloads_keep_within_their_room_and_serve_a_waiting_read_first():
    fetched = []
    wanted = [Download(fetched.append, (number,), 10) for number in range(22)]
    downloads = Downloads(40)
    downloads.ask_for(wanted[:10], is_urgent=False)
    downloads.ask_for([wanted[9], *wanted[20:]], is_urgent=True)
    downloads.take(wanted[0])
    wait(downloads._started.values())
    assert sorted(fetched) == [(0,), (1,), (2,), (9,), (20,)]


def test_joined_stores_share_their_threads(gpufilt, server):
    parts = [save_ngff(f"{n}.zarr", noise((2, 16, 16), seed=n), "zyx", (1, 4, 4)) for n in range(12)]
    gpufilt("convert --join Z -o out.npy", *(f"{server.url}/{n}.zarr" for n in range(12)))
    assert_array_equal(np.load("out.npy"), np.concatenate(parts))
    assert sum(each.name.startswith("gpufilt-download") for each in threading.enumerate()) <= 64


def test_a_remote_second_image_needs_no_more_memory_than_a_local_one(gpufilt, server):
    image = save_ngff("in.zarr", noise((16, 256, 256)), "zyx", (4, 64, 64))
    gpufilt(f"calc in.zarr --formula v-w --with w={server.url}/in.zarr --memory 2M -o out.npy")
    assert_array_equal(np.load("out.npy"), np.zeros_like(image))


@pytest.mark.parametrize("bundle_bytes", [1, 1 << 12, 1 << 20])
def test_a_shards_small_chunks_are_fetched_together(server, monkeypatch, bundle_bytes):
    monkeypatch.setattr("gpufilt.formats.zarr.bundles._BUNDLE_BYTES", bundle_bytes)
    image = IMAGE.copy()
    image[:2, 16:32, :16] = 7
    saved("in.zarr", image, shards=(4, 32, 96), fill_value=7)
    found, info = read(f"{server.url}/in.zarr")
    assert_array_equal(found, image)
    assert "not stored" in info.warnings[0]
    requests = server.requests.count(("GET", "/in.zarr/c/0/0/0")) - 1  # beside that for the index
    assert requests == {1: 15, 1 << 12: 4, 1 << 20: 2}[bundle_bytes]


@pytest.mark.parametrize("lost", [3, 3000])
def test_a_shard_whose_chunks_are_cut_off_is_refused(gpufilt, server, lost):
    saved("in.zarr", shards={"shape": SHARD, "index_location": "start"}, compressors=None)
    shard = Path("in.zarr/c/0/0/0")
    shard.write_bytes(shard.read_bytes()[:-lost])
    assert "c/0/0/0 is cut short" in gpufilt(f"convert {server.url}/in.zarr -o out.npy", status=1).stderr


@pytest.mark.parametrize("shards", [None, SHARD])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_is_tried_again_and_is_never_the_fill_value(gpufilt, server, fault, shards):
    saved("in.zarr", shards=shards)
    line, spoilt = f"convert {server.url}/in.zarr -o out.zarr --json", ("GET", "/in.zarr/c/1/0/1")
    server.fault = lambda *request: fault if request == spoilt else None
    (report,) = gpufilt(line, status=1).lines
    assert "The server" in report["error"] and "in.zarr/c/1/0/1" in report["error"]
    assert server.requests.count(spoilt) >= 3
    assert entries() == ["in.zarr"]

    server.requests.clear()
    server.fault = lambda *request: fault if request == spoilt and server.requests.count(spoilt) < 3 else None
    assert gpufilt(line).lines[0]["warnings"] == []
    assert_array_equal(voxels("out.zarr"), IMAGE)


@pytest.mark.parametrize("shards", [None, SHARD])
def test_only_not_found_is_a_chunk_that_is_not_stored(gpufilt, server, shards):
    stored = saved("in.zarr", shards=shards, fill_value=7)
    Path("in.zarr/c/0/0/1").unlink()
    found, info = read(url := f"{server.url}/in.zarr")
    assert_array_equal(found, stored[...])
    assert "not stored" in info.warnings[0]
    first = Path("in.zarr/c/0/0/0")
    first.write_bytes(first.read_bytes()[:20])
    assert "Copy or export it again" in gpufilt(f"convert {url} -o out.npy", status=1).stderr


def test_a_store_that_vanishes_is_no_sparse_one(gpufilt, server):
    saved("in.zarr")
    server.fault = lambda method, path: (
        shutil.rmtree("in.zarr", ignore_errors=True) if "/c/" in path else None
    )
    assert "vanished" in gpufilt(f"convert {server.url}/in.zarr -o out.npy", status=1).stderr


def test_a_server_that_refuses_whatever_it_lacks_can_still_be_read(server):
    image = save_ngff("in.zarr", noise((8, 8)), "yx", (4, 4), "0.4")
    Path("in.zarr/s0/.zattrs").unlink()
    server.fault = lambda method, path: None if Path(path[1:]).exists() else 403
    assert_array_equal(read(f"{server.url}/in.zarr")[0], image)


def test_a_plate_has_the_series_that_its_metadata_names(gpufilt, server):
    wells = [{"path": "A/10"}, {"path": "A/2"}]
    zarr.open_group("plate.zarr", mode="w").attrs["ome"] = {"plate": {"wells": wells}}
    for seed, well in enumerate(["A/2", "A/10"]):
        zarr.open_group(f"plate.zarr/{well}", mode="w").attrs["ome"] = {"well": {"images": [{"path": "0"}]}}
        image = save_ngff(f"plate.zarr/{well}/0", noise((8, 9), seed=seed), "yx", (4, 4))
    assert_array_equal(read(url := f"{server.url}/plate.zarr", series=1)[0], image)
    server.fault = lambda method, path: 500 if "A/2/0" in path else None
    assert "error 500" in gpufilt(f"info {url} --series 1", status=1).stderr


def test_what_cannot_be_read_is_named_and_secrets_are_not(gpufilt, server):
    assert "holds no Zarr image" in gpufilt(f"info {server.url}/absent.zarr", status=1).stderr
    server.requests.clear()
    assert "Download it" in gpufilt(f"info {server.url}/in.tif", status=1).stderr
    for url in server.url.replace("//", "//me:hunter2@") + "/in.zarr", f"{server.url}/in.zarr?token=hunter2":
        for line in f"info {url} --json", f"median {url} -o a.tif", f"flatfield a.tif --flat {url} -o b.tif":
            result = gpufilt(line, status=2)
            assert "password" in result.stderr and "hunter2" not in result.stdout + result.stderr
    assert not server.requests
