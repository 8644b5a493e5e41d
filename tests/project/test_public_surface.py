"""Holds the code to what docs/compatibility.md promises. An addition to the code fails nothing here."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import oarlock
from click_logs import QUICK, write_csv
from click_logs import oarlock as command
from cluster import Cluster
from serving.server import Server

ROOT = Path(__file__).parents[2]
PROMISES = (ROOT / "docs" / "compatibility.md").read_text()


def script(name):
    return [sys.executable, ROOT / "scripts" / name]


def test_the_api_reference_holds(processes):
    processes.run([*script("list_api.py"), "--check"], aliases=False)


# A page that differs from the code in these ways is what a change of the code looks like.
BROKEN = {
    "oarlock": ["gone(x)", "Table.gone", "table(title, scope=None)", "table(scope, name)", "table(name, scope=1)"],
    "oarlock.errors": ["Error extends OSError"],
    "oarlock.fleet": ["split_files()", "split_files(files=None)", "shrink(max_idle_steps=None, decay=1.0)"],
    "oarlock.fluid.io": ["np", "save(program, model_path, more=None)", "load is save"],
    "oarlock.fluid.core": ["VarDesc.VarType.FP32 = 6", "LoDTensor.set_lod(offsets)", "SelectedRows()"],
    "oarlock.gone": ["thing"],
    "oarlock train": ["--gone", "--passes VALUE = 2", "--model gone", "--ragged VALUE"],
    "oarlock serve": ["--max-batch = 1"],
    "oarlock gone": ["oarlock gone DIR"],
    "trainer": ["--gone"],
    "paddle": ["paddle.gone is oarlock.reader"],
}
# And these are what an addition looks like.
KEPT = {
    "oarlock": ["table(name)", "table(name, scope)", "CheckpointManager.save(executor, *, full=False)"],
    "oarlock train": ["--model dcn"],
}


def test_the_check_tells_a_change_from_an_addition(processes, tmp_path):
    sections = [*BROKEN.items(), *KEPT.items()]
    page = "".join(f"\n## {title}\n\n```text\n" + "\n".join(lines) + "\n```\n" for title, lines in sections)
    (tmp_path / "api.md").write_text(page)
    process = processes.run([*script("list_api.py"), "--page", "api.md"], check=False, aliases=False)
    expected = [(title, line) for title, lines in BROKEN.items() for line in lines]
    assert re.findall(r"^(.*?): `(.*)` ", process.output, re.M) == expected
    assert process.status == 1 and (tmp_path / "api.md").read_text() == page


def test_the_reference_can_be_written(processes, tmp_path):
    for arguments in ([], ["--check"]):
        processes.run([*script("list_api.py"), "--page", "api.md", *arguments], aliases=False)
    assert "\nfc(input, size, num_flatten_dims=1, " in (tmp_path / "api.md").read_text()


def test_public_modules_show_only_what_they_list(processes):
    source = """
        import importlib, inspect, pkgutil, oarlock

        def check(module):
            for name, value in vars(module).items():
                is_own = (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == module.__name__
                assert name[0] == "_" or not is_own or name in module.__all__, (module.__name__, name)
            children = [each.name for each in pkgutil.iter_modules(getattr(module, "__path__", []))]
            shown = {name for name in dir(module) if name[0] != "_"}
            assert shown <= {*module.__all__, *children}, (module.__name__, shown - set(module.__all__))
            print(module.__name__)
            for name in children:
                if name[0] != "_":
                    check(importlib.import_module(f"{module.__name__}.{name}"))

        check(oarlock)
    """
    assert "oarlock.fluid.layers.utils" in processes.run([sys.executable, processes.script(source)]).output


def test_what_the_coverage_page_has_is_there(processes):
    processes.run([*script("list_coverage.py"), "--check"], aliases=False)


def test_the_stub_of_the_generated_layers_is_true(processes):
    processes.run([*script("list_layer_types.py"), "--check"])


TYPED_SCRIPT = """\
import oarlock
import oarlock.fluid as fluid
from oarlock import fleet
from oarlock.fluid.layers import tanh

x = fluid.data("x", [None, 4])
reveal_type(fluid.layers.nn.relu(tanh(fluid.layers.fc(x, 2)), name="y") * 2)
reveal_type(fluid.layers.argsort(x)[1])
reveal_type(fleet.worker_num())
reveal_type(fluid.DatasetFactory().create_dataset("InMemoryDataset").get_memory_data_size())
reveal_type(oarlock.CheckpointManager("root").restore(fluid.Executor(fluid.CPUPlace())))
reveal_type(fluid.LoDTensor().lod())
reveal_type(oarlock.table("t").shrink(1))
fluid.layers.leaky_relu(x, alpha="steep")
fluid.layers.rellu(x)
fleet.innit()
oarlock.tabel("t")
x.shap
"""


def test_a_type_checker_knows_the_api(processes, tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(TYPED_SCRIPT)
    check = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    output = processes.run(check, check=False, aliases=False, env={"MYPYPATH": ROOT / "python"}).output
    revealed = [re.sub(r"\w+\.", "", each) for each in re.findall(r'Revealed type is "(.*)"', output)]
    assert revealed == ["Variable", "Variable", "int", "int", "dict[str, Any] | None", "list[list[int]]", "int"]
    assert re.findall(r"^user.py:(\d+): error", output, re.M) == ["14", "15", "16", "17", "18"]


@pytest.mark.parametrize("program", ["oarlock", "oarlock serve", "trainer"])
def test_every_program_tells_the_release(processes, program):
    assert processes.run([*program.split(), "--version"]).output.split()[-1] == oarlock.__version__


def test_the_versions_are_those_on_the_page(tmp_path):
    def stored(pattern):
        return json.loads(next((tmp_path / "out").glob(pattern)).read_text())

    def constant(file, name):
        return int(re.search(rf"\b{name} = (\d+);", (ROOT / file).read_text())[1])

    command("train", write_csv(tmp_path / "clicks.csv", 50), "-o", tmp_path / "out", *QUICK)
    assert {name: int(number) for name, number in re.findall(r"^\| ([\w ]+) \| (\d+) \|", PROMISES, re.M)} == {
        "Manifest": stored("model/oarlock-manifest.json")["format"],
        "Checkpoint record": stored("checkpoints/*/oarlock-manifest.json")["format"],
        "Table blocks": constant("framework/table_block.h", "kVersion"),
        "Data positions": stored("checkpoints/*/oarlock-checkpoint.json")["positions"][0]["version"],
        "Train settings": stored("settings.json")["oarlock_train_version"],
        "Column rules": stored("model/oarlock-columns.json")["format"],
        "Wire protocol": constant("distributed/message.h", "kProtocolVersion"),
    }


def test_the_release_has_one_number():
    assert f'\nversion = "{oarlock.__version__}"\n' in (ROOT / "pyproject.toml").read_text()


def test_the_environment_variables_are_those_on_the_page():
    folders = ("framework", "operators", "io", "distributed", "inference", "serving", "python")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".cc", ".py")]
    read = {name for file in files for name in re.findall(r'"([A-Z]\w+)"', file.read_text())}
    listed = set(re.findall(r"`([A-Z]{3,}_\w+)`", PROMISES.partition("## Environment variables")[2]))
    assert "OARLOCK_JOB_TOKEN" in listed and not listed - read
    # The launcher tells its children this one.
    assert {name for name in read - listed if re.fullmatch(r"OARLOCK_\w+", name)} == {"OARLOCK_REPLACEABLE_FILE"}


def test_the_routes_answer(processes):
    grpc = pytest.importorskip("grpc")
    server = Server(processes, ROOT / "tests" / "train" / "format_1" / "out")
    model = "/v2/models/m"
    models = [model, f"{model}/versions/{server.call(model).json['versions'][0]}"]
    pages = ["/v2", "/v2/health/live", "/v2/health/ready", "/metrics", *models, *(f"{each}/ready" for each in models)]
    assert {path: server.call(path).status for path in pages} == dict.fromkeys(pages, 200)
    # An empty request gets 400 from a route, and 404 elsewhere.
    posts = ["/m/prediction", *(f"{each}/infer" for each in models)]
    assert [server.call(path, {}).status for path in [*posts, f"{model}/other"]] == [400, 400, 400, 404]

    def is_known(method):
        try:
            channel.unary_unary(method)(b"", timeout=240)
        except grpc.RpcError as error:
            return error.code() not in (grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.UNAVAILABLE)
        return True

    calls = ["ServerLive", "ServerReady", "ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer", "Other"]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        assert [call for call in calls if not is_known(f"/inference.GRPCInferenceService/{call}")] == ["Other"]
        assert is_known("/grpc.health.v1.Health/Check")


SAVING_TRAINER = """
import oarlock
from oarlock import fleet, fluid

fleet.init()
loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 1]), 1))
fleet.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(loss)
fleet.init_worker()
executor = fluid.Executor()
executor.run(fleet.startup_program)
oarlock.CheckpointManager("root").save(executor)
print("saved", flush=True)
input()
"""


def test_the_metrics_are_those_on_the_pages(processes):
    def listed(page, header):
        table = (ROOT / "docs" / page).read_text().partition(header)[2].partition("\n\n")[0]
        return {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)", row.split("|")[1])}

    def offered(text, prefix):
        return set(re.findall(rf"^# TYPE {prefix}(\w+)", text, re.M))

    job = Cluster(processes, SAVING_TRAINER, servers=1, trainers=1, native=True)
    job.trainers[0].wait_for("saved")
    status = processes.run(["oarlock", "status", "--prometheus", job.endpoints[0]]).output
    assert offered(status, "oarlock_") == listed("clusters.md", "| Metric, after")
    server = Server(processes, ROOT / "tests" / "train" / "format_1" / "out")
    assert offered(server.call("/metrics").body.decode(), "oarlock_serve_") == listed("serving.md", "| Name | Counts")


# Uses all that the header offered in 0.1.0. Add to it, and change nothing.
HEADER_CLIENT = """
#include <oarlock/predictor.h>
using namespace oarlock;
using Sizes = std::vector<int64_t>;
using E = ElementType;

static_assert(std::is_base_of_v<std::runtime_error, PredictorError> && std::is_base_of_v<PredictorError, InputError>);
static_assert(int(E::kBool) == 0 && int(E::kInt16) == 1 && int(E::kInt32) == 2 && int(E::kInt64) == 3 &&
              int(E::kFloat16) == 4 && int(E::kFloat32) == 5 && int(E::kFloat64) == 6 && int(E::kUInt8) == 20 &&
              int(E::kInt8) == 21 && int(E::kString) == 100);
static_assert(element_type_of<float>() == E::kFloat32 && element_type_of<double>() == E::kFloat64 &&
              element_type_of<int64_t>() == E::kInt64 && element_type_of<uint64_t>() == E::kInt64 &&
              element_type_of<int32_t>() == E::kInt32 && element_type_of<int16_t>() == E::kInt16 &&
              element_type_of<int8_t>() == E::kInt8 && element_type_of<uint8_t>() == E::kUInt8);

std::vector<float> predict(const std::string& text) {
  const TensorInfo info{.name = text, .type = E::kInt64, .shape = Sizes{1}, .lod_level = 1};
  const NamedTensor by_hand{.name = info.name, .type = info.type, .shape = info.shape,
                            .bytes = std::vector<std::byte>(8), .lod = std::vector<Sizes>{{0, 1}},
                            .strings = std::vector<std::string>()};
  const Predictor first(text), second(text, {.model_file = text, .params_file = text, .threads = 2}), copy = first;
  const std::vector<TensorInfo>&inputs = copy.inputs(), &outputs = second.outputs();
  const std::vector<NamedTensor> results =
      copy.run({by_hand, NamedTensor::of<float>(inputs[0].name, {1}, {1}), NamedTensor::of_strings(text, {text}),
                NamedTensor::of<int64_t>(outputs[0].name, {1}, {1}, {{0, 1}})});
  return results[0].values<float>();
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_client_of_the_header_still_compiles(processes, tmp_path):
    (tmp_path / "client.cc").write_text(HEADER_CLIENT)
    processes.run(["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT / "inference" / "include", "client.cc"])
