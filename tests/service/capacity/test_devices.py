import json

import httpx
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.core.devices import DEVICES, bare_name, find_device
from perfdb.service.query.devices import device_of
from tests.support import made_up
from tests.support.samples import ROOT
from tests.support.servers import serving_in_thread

QUERY = {"model": "Llama-3.1-8B", "framework": "vllm", "isl": 500, "osl": 20, "batch_size": 2}
H20 = {"name": "NVIDIA H20", "memory_gib": 95, "bandwidth_gbps": 4000}


def import_tables(db, device):
    for op_name in ("gemm", "context_attention", "generation_attention"):
        db.import_frame(made_up.rows(op_name, device=device, version="0.19.0"))


@pytest.fixture(scope="module")
def own_url(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('devices')}/perf.db"
    with perfdb.connect(url) as db:
        import_tables(db, "NVIDIA H20")
        import_tables(db, "NVIDIA H200 NVL")
    return url


@pytest.fixture(scope="module")
def own(own_url):
    with perfdb.connect(own_url) as db:
        yield db


def test_every_name_means_one_device():
    names = [bare_name(name) for device in DEVICES for name in (device.name, *device.aliases)]
    assert len(names) == len(set(names))


def test_a_rack_joins_more_gpus_than_a_host():
    rack, host = find_device("gb200"), find_device("b200_sxm")
    assert (rack.gpus_per_host, rack.link_domain_gpus, rack.link_gbps) == (4, 72, 900)
    assert (host.gpus_per_host, host.link_domain_gpus, host.network_gbps) == (8, 8, 100)


def test_a_users_tables_of_a_known_variant_give_an_estimate(own):
    found = own.estimate(device="h200-nvl", memory_fraction=0.5, **QUERY)
    assert found.deployment["device"] == "NVIDIA H200 NVL"
    assert found.memory.usable_gib == pytest.approx(139.8 / 2)


def test_an_unknown_gpu_is_refused_with_the_way_to_describe_it(own):
    with pytest.raises(PerfDBError, match=r"'H20' is not known.*describe it.*memory_gib"):
        own.estimate(device="H20", **QUERY)


def test_a_description_works_in_python_over_http_and_on_the_command_line(own, own_url, cli, tmp_path):
    found = own.estimate(device=H20, **QUERY)
    assert found.memory.usable_gib == pytest.approx(0.9 * 95)
    (path := tmp_path / "h20.json").write_text(json.dumps(H20))
    with serving_in_thread(own) as address:
        answer = httpx.post(f"{address}/v1/estimate", json=QUERY | {"device": H20})
        assert answer.json()["tpot_ms"] == found.tpot_ms
        assert httpx.post(f"{address}/v1/estimate", json=QUERY | {"device": str(path)}).status_code == 404
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUERY.items()]
    for device in (path, json.dumps(H20)):
        _, out, _ = cli("--db", own_url, "estimate", f"--device={device}", *flags, "--json")
        assert json.loads(out)["tpot_ms"] == found.tpot_ms


def test_a_description_changes_only_what_it_states(own):
    snapshot = own.catalog.now()
    slower = device_of({"name": "b200", "network_gbps": "50", "gpus_per_host": 4}, snapshot)
    assert (slower.name, slower.memory_gib) == ("NVIDIA B200", 178.35)
    assert (slower.network_gbps, slower.link_domain_gpus) == (50, 4)
    alike = device_of({"name": "H800", "like": "H100", "link_gbps": 200}, snapshot)
    assert (alike.name, alike.memory_gib, alike.link_gbps) == ("H800", 79.19, 200)


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ({"memory_gib": 95}, "needs the name"),
        (H20 | {"memory_gb": 96}, "no field 'memory_gb'"),
        (H20 | {"memory_gib": -1}, "memory_gib is '-1'"),
        (H20 | {"gpus_per_host": 2.5}, "gpus_per_host"),
        ({"name": "H20", "memory_gib": 95}, "bandwidth_gbps"),
        ({"name": "H20", "like": "H21"}, "'H21' is not known"),
        ("{name: H20}", "not valid JSON"),
    ],
)
def test_a_bad_description_is_refused(own, device, message):
    with pytest.raises(PerfDBError, match=message):
        own.estimate(device=device, **QUERY)


def test_what_a_gpu_reported_to_the_collector_describes_it(db, tmp_path):
    import_tables(db, "NVIDIA H20")
    record = json.loads((ROOT / "tests/frozen/records-1.jsonl").read_text().splitlines()[0])
    for number, reported in enumerate((H20, H20 | {"memory_gib": "much"})):
        record |= {"id": f"record{number}", "run": {"id": f"run{number}", "gpu": reported}}
        record["series"]["device"] = H20["name"]
        (path := tmp_path / f"{number}.jsonl").write_text(json.dumps(record) + "\n")
        db.import_file(path)
    assert db.estimate(device="h20", **QUERY).memory.usable_gib == pytest.approx(0.9 * 95)
    with serving_in_thread(db) as address:
        listed = {each["name"]: each for each in httpx.get(f"{address}/v1/devices").json()["devices"]}
    assert device_of(listed["NVIDIA H20"], db.catalog.now()).bandwidth_gbps == 4000
