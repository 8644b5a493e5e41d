// Convolutions, by cuDNN. Only deterministic algorithms are used, and none is timed, so a run repeats. Direct sums come
// first: FFT and Winograd round worse, and spread a NaN.
#include <cudnn.h>

#include <bit>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "framework/cuda/stream.h"

namespace oarlock::cuda {
namespace {

constexpr size_t kAmpleWorkspace = size_t{1} << 30;  // If all algorithms need more, the most frugal is taken.
constexpr size_t kMostPlans = 4096;                  // Images of ever new sizes must not pile them up.

void check_dnn(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  fail("cuDNN cannot {}: {} {}", doing, cudnnGetErrorString(status), std::string_view(detail.data()));
}

int narrow(int64_t value) {
  require(value >= 0 && value <= INT32_MAX, "cuDNN cannot take a size, stride, dilation or padding of {}", value);
  return static_cast<int>(value);
}

template <class Struct>
using Descriptor = std::unique_ptr<Struct, cudnnStatus_t (*)(Struct*)>;

template <class Struct>
Descriptor<Struct> make(cudnnStatus_t (*create)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* made = nullptr;
  check_dnn(create(&made), "make a descriptor");
  return {made, destroy};
}

// One pass of one convolution, ready to run.
class Plan {
 public:
  Plan(cudnnHandle_t handle, ConvolutionPass pass, const Convolution& shape, DType dtype)
      : handle_(handle), pass_(pass) {
    describe(shape, dtype == DType::kFloat32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE);
    switch (pass) {
      case ConvolutionPass::kForward:
        choose<CUDNN_CONVOLUTION_FWD_ALGO_COUNT>(
            cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize, x_.get(), w_.get(),
            y_.get(), {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM});
        break;
      case ConvolutionPass::kBackwardInput:
        choose<CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                      cudnnGetConvolutionBackwardDataWorkspaceSize, w_.get(), y_.get(),
                                                      x_.get(), {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1});
        break;
      case ConvolutionPass::kBackwardFilter:
        choose<CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                        cudnnGetConvolutionBackwardFilterWorkspaceSize, x_.get(),
                                                        y_.get(), w_.get(), {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1});
        break;
    }
  }

  // The scales have the type of the elements.
  template <class T>
  cudnnStatus_t run(Stream& stream, void* result, const void* first, const void* second) const {
    const T one = 1;
    const T zero = 0;
    const Temporary<std::byte> workspace(stream, static_cast<int64_t>(workspace_));
    if (pass_ == ConvolutionPass::kForward) {  // First is the input, second the filter.
      return cudnnConvolutionForward(handle_, &one, x_.get(), first, w_.get(), second, convolution_.get(),
                                     static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), workspace.data(), workspace_,
                                     &zero, y_.get(), result);
    }
    if (pass_ == ConvolutionPass::kBackwardInput) {  // First is the output's gradient, second the filter.
      return cudnnConvolutionBackwardData(handle_, &one, w_.get(), second, y_.get(), first, convolution_.get(),
                                          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_), workspace.data(),
                                          workspace_, &zero, x_.get(), result);
    }
    // First is the output's gradient, second the input.
    return cudnnConvolutionBackwardFilter(handle_, &one, x_.get(), second, y_.get(), first, convolution_.get(),
                                          static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_), workspace.data(),
                                          workspace_, &zero, w_.get(), result);
  }

 private:
  void describe(const Convolution& shape, cudnnDataType_t type) {
    const Slide& rows = shape.rows;
    const Slide& columns = shape.columns;
    check_dnn(cudnnSetTensor4dDescriptor(x_.get(), CUDNN_TENSOR_NCHW, type, narrow(shape.batch), narrow(shape.channels),
                                         narrow(rows.input), narrow(columns.input)),
              "describe the input");
    check_dnn(cudnnSetTensor4dDescriptor(y_.get(), CUDNN_TENSOR_NCHW, type, narrow(shape.batch), narrow(shape.filters),
                                         narrow(rows.output), narrow(columns.output)),
              "describe the output");
    check_dnn(
        cudnnSetFilter4dDescriptor(w_.get(), type, CUDNN_TENSOR_NCHW, narrow(shape.filters),
                                   narrow(shape.channels / shape.groups), narrow(rows.taps), narrow(columns.taps)),
        "describe the filter");
    check_dnn(cudnnSetConvolution2dDescriptor(convolution_.get(), narrow(rows.padding), narrow(columns.padding),
                                              narrow(rows.stride), narrow(columns.stride), narrow(rows.dilation),
                                              narrow(columns.dilation), CUDNN_CROSS_CORRELATION, type),
              "describe the convolution");
    check_dnn(cudnnSetConvolutionGroupCount(convolution_.get(), narrow(shape.groups)), "describe the groups");
    // The default would allow TF32.
    if (type == CUDNN_DATA_FLOAT) {
      check_dnn(cudnnSetConvolutionMathType(convolution_.get(), CUDNN_FMA_MATH), "set the precision");
    }
  }

  // All three passes list their two operands, the convolution, and then their result. A candidate's own math type is
  // not adopted, so its workspace is asked for again, which also shows whether it works with ours.
  template <int kCount, class A, class B, class C, class Candidate, class Algorithm>
  void choose(cudnnStatus_t (*rank)(cudnnHandle_t, A, B, cudnnConvolutionDescriptor_t, C, int, int*, Candidate*),
              cudnnStatus_t (*measure)(cudnnHandle_t, A, B, cudnnConvolutionDescriptor_t, C, Algorithm, size_t*), A a,
              B b, C c, std::initializer_list<Algorithm> direct) {
    std::array<Candidate, 2 * kCount> candidates{};  // Each may be listed with and without tensor cores.
    int found = 0;
    check_dnn(rank(handle_, a, b, convolution_.get(), c, 2 * kCount, &found, candidates.data()), "rank its algorithms");
    std::vector<Algorithm> order(direct);
    for (const Candidate& candidate : std::span(candidates).first(found)) {
      if (candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC)
        order.push_back(candidate.algo);
    }
    for (const Algorithm algorithm : order) {
      size_t size = 0;
      if (measure(handle_, a, b, convolution_.get(), c, algorithm, &size) != CUDNN_STATUS_SUCCESS || size >= workspace_)
        continue;
      algorithm_ = algorithm;
      workspace_ = size;
      if (size <= kAmpleWorkspace) break;
    }
    require(workspace_ != SIZE_MAX, "cuDNN has no deterministic algorithm for this convolution");
  }

  cudnnHandle_t handle_;
  ConvolutionPass pass_;
  Descriptor<cudnnTensorStruct> x_ = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Descriptor<cudnnTensorStruct> y_ = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Descriptor<cudnnFilterStruct> w_ = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Descriptor<cudnnConvolutionStruct> convolution_ =
      make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  int algorithm_ = 0;
  size_t workspace_ = SIZE_MAX;
};

}  // namespace

class Convolver {
 public:
  explicit Convolver(cudaStream_t stream) {
    check_dnn(cudnnCreate(&handle_), "start");
    check_dnn(cudnnSetStream(handle_, stream), "use a stream");
  }

  const Plan& plan(ConvolutionPass pass, const Convolution& shape, DType dtype) {
    const Key key{pass, dtype, std::bit_cast<Sizes>(shape)};
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.try_emplace(key, handle_, pass, shape, dtype).first->second;
  }

 private:
  using Sizes = std::array<int64_t, sizeof(Convolution) / sizeof(int64_t)>;
  using Key = std::tuple<ConvolutionPass, DType, Sizes>;

  cudnnHandle_t handle_ = nullptr;
  std::map<Key, Plan> plans_;
};

void CudaStream::convolve(ConvolutionPass pass, const Convolution& shape, DType dtype, void* result, const void* first,
                          const void* second) {
  activate();
  if (convolver_ == nullptr) convolver_ = new Convolver(stream_);
  const Plan& plan = convolver_->plan(pass, shape, dtype);
  check_dnn(dtype == DType::kFloat32 ? plan.run<float>(*this, result, first, second)
                                     : plan.run<double>(*this, result, first, second),
            "convolve");
}

}  // namespace oarlock::cuda
