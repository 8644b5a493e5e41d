"""The names and keywords that Fluid's public recommender, text-matching and book scripts use are all there."""

import re
import sys

# Under `paddle.fluid`, unless they start with `paddle`. A method stands under a class that has it.
LAYERS = """
    elementwise_add(axis) elementwise_mul(axis) elementwise_sub elementwise_max elementwise_div
    reduce_sum(input dim keep_dim) reduce_mean reduce_max(dim keep_dim) matmul(x y transpose_x transpose_y)
    cast(x dtype) sigmoid softmax(input axis) clip(min max) cos_sim(X Y) l2_normalize(x axis) less_than relu log
    softsign scale(x scale) cumsum(exclusive) reshape(x shape) slice(axes starts ends) shape transpose(x perm)
    flatten(x axis) expand(x expand_times) topk(input k) gather_nd assign(input) fill_constant(shape dtype value)
    fill_constant_batch_size_like(input shape dtype value) create_tensor(dtype)
    create_global_var(shape value dtype persistable name) log_loss(input label epsilon)
    sigmoid_cross_entropy_with_logits(x label) softmax_with_cross_entropy(logits label return_softmax) bpr_loss
    dynamic_gru(input size param_attr bias_attr h_0 is_reverse) gru_unit(input hidden size)
    batch_norm(input is_test epsilon name act moving_mean_name moving_variance_name)
    conv2d(num_filters filter_size act param_attr bias_attr stride padding) dropout(dropout_prob is_test seed)
    sequence_reshape(input new_dim) sequence_pad(maxlen) sequence_unpad(x length) sequence_expand_as(x y)
    fc(bias_attr num_flatten_dims) embedding(padding_idx) cross_entropy(soft_label) accuracy(k total)
    create_parameter(name default_initializer) exponential_decay(learning_rate decay_steps decay_rate staircase)
    piecewise_decay(boundaries values) nn.fc tensor.cast control_flow.less_than
    py_reader(capacity shapes dtypes lod_levels name use_double_buffer) StaticRNN layer_norm split stack(x axis) sum
    tanh relu6 equal zeros mse_loss sequence_concat data_norm continuous_value_model
    LSTMCell(hidden_size param_attr bias_attr name) rnn(cell inputs sequence_length is_reverse) unsqueeze(axes) pow
    zeros_like square_error_cost dynamic_lstm pool2d conv2d_transpose sums sequence_last_step sequence_mask
    linear_chain_crf crf_decoding GRUCell RNNCell BeamSearchDecoder dynamic_decode noam_decay
    DynamicRNN While cond Switch nce hsigmoid Print py_func beam_search
"""
OTHERS = """
    contrib.layers.shuffle_batch nets.simple_img_conv_pool nets.img_conv_group embedding(padding_idx)
    nets.sequence_conv_pool(input num_filters filter_size act pool_type param_attr bias_attr)
    ParamAttr(learning_rate regularizer trainable) initializer.Normal(loc) initializer.Uniform(low high)
    initializer.TruncatedNormal(loc scale) initializer.Xavier(uniform fan_in fan_out)
    initializer.MSRAInitializer(uniform) initializer.NumpyArrayInitializer initializer.XavierInitializer
    optimizer.Adam(epsilon regularization grad_clip lazy_mode) optimizer.SGD(regularization grad_clip)
    optimizer.Adagrad optimizer.AdagradOptimizer optimizer.SGD.apply_gradients optimizer.SGD.minimize(parameter_list)
    regularizer.L2DecayRegularizer(regularization_coeff) regularizer.L1DecayRegularizer regularizer.L2Decay
    clip.GradientClipByGlobalNorm(clip_norm) clip.append_gradient_clip_ops backward.append_backward(loss) gradients
    DataFeeder(program) Executor.run(return_numpy use_program_cache) Executor.infer_from_dataset
    Program.clone(for_test) Program.block Program.global_block Program.all_parameters Program.list_vars
    Program.random_seed framework.Block.var framework.Block.append_op program_guard Variable.stop_gradient
    io.DataLoader.from_generator(feed_list capacity iterable) reader.GeneratorLoader.set_sample_list_generator(places)
    reader.GeneratorLoader.set_sample_generator(batch_size drop_last) reader.GeneratorLoader.set_batch_generator
    io.shuffle(buf_size) paddle.reader.buffered(size) incubate.data_generator.MultiSlotStringDataGenerator
    InMemoryDataset.load_into_memory save(model_path) io.save io.load io.save_params io.load_params io.load_vars
    io.save_vars io.save_inference_model(model_filename params_filename) Scope.find_var Tensor._get_float_element
    Tensor._get_dims Tensor.lod Tensor.recursive_sequence_lengths DistributeTranspiler.get_pserver_programs
    ExecutionStrategy.use_experimental_executor CUDAPlace device_guard layer_helper.LayerHelper set_flags
    core.op_proto_and_checker_maker.OpRole.Optimize core.op_proto_and_checker_maker.kOpRoleAttrName
    incubate.fleet.base.role_maker.PaddleCloudRoleMaker.all_reduce_worker create_lod_tensor
    create_random_int_lodtensor core.is_compiled_with_cuda cpu_places cuda_places
"""


def test_oarlock_lacks_none(processes):
    lines = ["import paddle"]
    for prefix, table in (("layers.", LAYERS), ("", OTHERS)):
        for name, keywords in re.findall(r"([\w.]+)(?:\((.*?)\))?", table):
            path = name if name.startswith("paddle.") else f"paddle.fluid.{prefix}{name}"
            lines.append(f"{path}({', '.join(f'{word}=0' for word in keywords.split())})")
    assert "lacks nothing" in processes.run(["oarlock", "check", processes.script("\n".join(lines))]).output


def test_a_star_import_leaves_a_scripts_own_names_alone(processes):
    source = """
        import io
        reader = metrics = loss = utils = "mine"
        from paddle.fluid.layers import *
        from oarlock.fluid.layers import *
        print(io.__name__, fc.__name__, relu.__name__)
        from paddle.fluid import *
        from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import *
        print(reader, metrics, loss, utils, optimizer.SGD.type, fleet.__name__)
    """
    output = processes.run([sys.executable, processes.script(source)]).output
    assert output == "io fc relu\nmine mine mine mine sgd oarlock.fleet\n"
