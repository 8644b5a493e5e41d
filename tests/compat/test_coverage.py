"""Fails if the scripts that run on clusters here leave out anything that Fluid's distributed CTR trainers use."""

import ast
import re
from collections import defaultdict
from pathlib import Path

from compat import test_fluid_scripts

TESTS = Path(test_fluid_scripts.__file__).read_text()

# Dotted names, under `paddle.fluid` unless they start with `paddle`, and the keywords that those trainers pass.
FLEET = "incubate.fleet.parameter_server.distribute_transpiler"
NAMES = f"""
    data(name shape dtype lod_level) embedding require_version save load CPUPlace Executor Scope scope_guard
    global_scope LoDTensor default_main_program default_startup_program Program.parse_from_string unique_name.guard
    framework.Program framework.program_guard framework.default_main_program core.Scope core.EOFException
    layers.data(name shape dtype lod_level append_batch_size)
    layers.embedding(input size is_sparse is_distributed param_attr dtype) layers.fc(input size act param_attr name)
    layers.concat(input axis) layers.cross_entropy(input label) layers.auc(input label num_thresholds slide_steps)
    layers.reduce_sum layers.accuracy(input label) layers.sequence_pool(input pool_type) layers.mean(x)
    layers.squeeze(input axes) layers.matmul layers.square layers.create_parameter(shape dtype attr)
    layers.create_py_reader_by_data(capacity feed_list name use_double_buffer) layers.read_file
    ParamAttr(name initializer) param_attr.ParamAttr
    initializer.Normal(scale) initializer.Uniform initializer.Constant(value)
    optimizer.Adam(learning_rate) optimizer.SGD(learning_rate) clip.set_gradient_clip(clip)
    clip.GradientClipByValue clip.GradientClipByNorm clip.GradientClipByGlobalNorm
    executor.FetchHandler DataFeeder(feed_list place) DatasetFactory compiler.CompiledProgram
    ParallelExecutor(use_cuda loss_name main_program build_strategy exec_strategy scope) ExecutionStrategy BuildStrategy
    BuildStrategy.ReduceStrategy.Reduce BuildStrategy.ReduceStrategy.AllReduce
    incubate.data_generator.MultiSlotDataGenerator
    paddle.batch(batch_size) paddle.reader.shuffle(buf_size) paddle.dataset.common.download
    io.batch io.PyReader(feed_list capacity iterable use_double_buffer) io.load_inference_model(dirname executor)
    io.load_persistables(executor dirname main_program) io.save_persistables(executor dirname main_program)
    incubate.fleet.base.role_maker.PaddleCloudRoleMaker
    incubate.fleet.base.role_maker.UserDefinedRoleMaker(current_id role worker_num server_endpoints)
    incubate.fleet.base.role_maker.Role.SERVER incubate.fleet.base.role_maker.Role.WORKER
    transpiler.distribute_transpiler.DistributeTranspilerConfig DistributeTranspiler
    {FLEET}.fleet.init {FLEET}.fleet.distributed_optimizer {FLEET}.fleet.init_server {FLEET}.fleet.run_server
    {FLEET}.fleet.init_worker {FLEET}.fleet.stop_worker {FLEET}.fleet.main_program {FLEET}.fleet.startup_program
    {FLEET}.fleet.split_files {FLEET}.fleet.is_server {FLEET}.fleet.is_worker {FLEET}.fleet.is_first_worker
    {FLEET}.fleet.worker_num {FLEET}.fleet.worker_index
    {FLEET}.fleet.save_persistables(executor dirname) {FLEET}.fleet.save_inference_model
    {FLEET}.distributed_strategy.StrategyFactory.create_sync_strategy
    {FLEET}.distributed_strategy.StrategyFactory.create_async_strategy
    {FLEET}.distributed_strategy.StrategyFactory.create_half_async_strategy
    {FLEET}.distributed_strategy.StrategyFactory.create_geo_strategy
"""
# Methods and attributes of objects, which are matched by name alone.
MEMBERS = """
    minimize random_seed to_string name shape run(program feed fetch_list) feed
    train_from_dataset(program dataset fetch_list fetch_info print_period debug fetch_handler)
    with_data_parallel(loss_name build_strategy exec_strategy) num_threads reduce_strategy async_mode memory_optimize
    var get_tensor set _get_dims set_lod create_dataset set_use_var set_pipe_command set_batch_size set_thread
    set_filelist set_hdfs_config generate_sample run_from_stdin start reset decorate_paddle_reader
    decorate_sample_list_generator sync_mode runtime_split_send_recv get_build_strategy get_execute_strategy
    set_debug_opt transpile(pservers trainers) get_pserver_program get_startup_program(pserver_program)
    get_trainer_program
"""
# What their shell wrappers pass, or the scripts read from the environment.
SETTINGS = """
    paddle.distributed.launch_ps --worker_num --server_num --endpoints --start_port --log_dir
    TRAINING_ROLE PADDLE_TRAINER_ID PADDLE_TRAINERS_NUM PADDLE_PORT POD_IP CPU_NUM PADDLE_PSERVERS
    PADDLE_PSERVERS_IP_PORT_LIST GLOG_v GLOG_logtostderr CUDA_VISIBLE_DEVICES FLAGS_rpc_retry_times FLAGS_rpc_deadline
    FLAGS_communicator_thread_pool_size FLAGS_communicator_fake_rpc FLAGS_communicator_send_queue_size
    FLAGS_communicator_max_merge_var_num FLAGS_communicator_is_sgd_optimizer
    FLAGS_communicator_min_send_grad_num_before_recv
"""
HABITS = {
    "generated names": "AUC state is reached as `_generated_var_0` to `_3`, and weights as `fc_0.w_0`.",
    "resets in the wrong scope": "A variable is made, measured and set in a scope that nothing uses.",
    "flat AUC state": "The sliding window is one vector, which is saved and loaded with the model.",
    "default programs rewritten": "The default programs are run in place of fleet's.",
    "any order of calls": "The executor and the dataset come before fleet.init, init_worker before the startup run.",
    "loading right after saving": "The network is built again and loaded into the same scope.",
    "using a folder right after saving": "It is copied and deleted at once, and training goes on.",
    "one trainer saves": "With no barrier, into a folder that one plain process loads.",
    "saving with no program": "io.save_persistables on a trainer saves what the servers hold.",
    "plain python pipe commands": "`python` and the generator are found through PATH and the working folder.",
    "slots by position": "A generator's names are not the variables'.",
    "end of data as an exception": "A loop without feeds runs until EOFException, with one fetched value per replica.",
    "unpooled slots": "Slots with lod_level 1 are joined to dense input as they are.",
    "averaging": "Sync servers and a CompiledProgram's replicas average; half-async servers add.",
    "no stop_worker": "A trainer just exits, and so must the servers.",
    "writing and reading the scope": "A table is filled and read through its tensor.",
    "require_version": "It passes for 1.6.1.",
    "the old FetchHandler": "It takes a list of names, and gets a list of values.",
    "Python 2 leftovers": "Zip objects, hash(str), time.clock, six and split_files.",
    "declared sizes": "They bind for fluid.data alone.",
}


def scripts_that_run():
    """The sources of the scripts that a test names, and of the modules that those import."""
    sources = {path.stem: path.read_text() for path in test_fluid_scripts.SCRIPTS.glob("*.py")}
    named = [source for name, source in sources.items() if f'"{name}.py"' in TESTS]
    modules = set(re.findall(r"^(?:import|from) (\w+)", "".join(named), re.M))
    modules |= set(re.findall(r"^(?:import|from) (\w+)", "".join(sources.get(name, "") for name in modules), re.M))
    assert "oarlock" not in modules
    return named + [sources[name] for name in modules & sources.keys()]


def keywords_by_name(sources):
    """Each dotted name that starts at an import, and each ".member", with the keywords that calls of it pass."""
    used = defaultdict(set)
    for source in sources:
        nodes = list(ast.walk(ast.parse(source)))
        imported = {}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        for node in nodes:
            target = node.func if isinstance(node, ast.Call) else node
            keywords = {keyword.arg for keyword in node.keywords} if isinstance(node, ast.Call) else set()
            if isinstance(target, ast.Name | ast.Attribute):
                first, *rest = ast.unparse(target).split(".")
                used[".".join([imported.get(first, "?"), *rest]).removeprefix("paddle.fluid.")] |= keywords
            if isinstance(target, ast.Attribute | ast.FunctionDef):
                used["." + (target.attr if isinstance(target, ast.Attribute) else target.name)] |= keywords
    return dict(used)


def test_every_name_is_used_with_every_keyword():
    used, missing = keywords_by_name(scripts_that_run()), []
    for prefix, table in (("", NAMES), (".", MEMBERS)):
        for name, keywords in re.findall(r"([\w.]+)(?:\((.*?)\))?", table):
            if prefix + name not in used:
                missing.append(name)
            missing += [f"{name}({word})" for word in keywords.split() if word not in used.get(prefix + name, ())]
    assert not missing


def test_every_setting_is_used():
    words = set(re.findall(r"[\w.-]+", " ".join([TESTS, *scripts_that_run()])))
    assert not set(SETTINGS.split()) - words


def test_every_habit_has_a_test():
    marks = [mark for test in vars(test_fluid_scripts).values() for mark in getattr(test, "pytestmark", ())]
    assert {habit for mark in marks if mark.name == "habits" for habit in mark.args} == HABITS.keys()
