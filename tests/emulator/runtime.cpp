// CUDA's runtime and cuBLAS, on the emulated devices.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "cublas_v2.h"
#include "parts.hpp"

struct CUevent_st {
  int device;
  emulator::Mark mark{};
};
struct CUmemPool_st {
  int device;
};
struct CUgraph_st {
  emulator::Tasks tasks;
};
struct CUgraphExec_st {
  emulator::Tasks tasks;
};
struct cublasContext {
  cudaStream_t stream;
};

namespace emulator {

Counts totals{};

std::recursive_mutex& lock() {
  static std::recursive_mutex& mutex = *new std::recursive_mutex;
  return mutex;
}

namespace {

thread_local int current_device = 0;

using Lock = std::scoped_lock<std::recursive_mutex>;

template <class T, class... Arguments>
cudaError_t create(T** handle, Arguments... arguments) {
  *handle = new (Uncounted<T>::allocate(1)) T{std::move(arguments)...};
  return cudaSuccess;
}

template <class T>
cudaError_t destroy(T* handle) {
  const Lock held(lock());
  std::destroy_at(handle);
  Uncounted<T>::deallocate(handle, 1);
  return cudaSuccess;
}

std::shared_ptr<Stream> make_stream() { return std::allocate_shared<Stream>(Uncounted<Stream>(), current_device); }

template <class Work>
cudaError_t add(cudaStream_t stream, Work work) {
  const Lock held(lock());
  stream->stream->add(make_task(std::move(work)));
  return cudaSuccess;
}

void require_current(cudaStream_t stream) {
  if (stream->stream->device != current_device)
    fail("work is given to a stream of a device that is not the current one");
}

/// Peers cannot reach each other's memory, so no word of an argument may point into another device's.
void check_addresses(const Bytes& argument, int device) {
  for (size_t at = 0; at + sizeof(void*) <= argument.size(); at += sizeof(void*)) {
    const void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), &argument[at], sizeof word);
    if (const int owner = owner_of(word); owner >= 0 && owner != device)
      fail("a kernel is given another device's memory");
  }
}

}  // namespace

Counts counts() {
  const Lock held(lock());
  return totals;
}

cudaStream_t stream_of_this_thread() {
  thread_local std::array<CUstream_st, 8> streams;
  CUstream_st& own = streams.at(static_cast<size_t>(current_device));
  if (!own.stream) own.stream = make_stream();
  return &own;
}

const void* declare_kernel(void (*function)(), void (*call)(void (*)(), const void*), size_t argument_bytes) {
  using Kernels = std::map<void (*)(), Kernel, std::less<>, Uncounted<std::pair<void (*const)(), Kernel>>>;
  static Kernels kernels;
  const Lock held(lock());
  return &kernels.try_emplace(function, Kernel{function, call, argument_bytes}).first->second;
}

}  // namespace emulator

using namespace emulator;

// Devices

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array texts{"no error", "invalid argument", "out of memory", "the driver is too old",
                             "no CUDA-capable device is detected"};
  return texts.at(error);
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return (*count = device_count()) > 0 ? cudaSuccess : cudaErrorNoDevice; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return current_device = device, cudaSuccess; }

/// It has few processors, so that small matrices give a block several rounds of work.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const char* processors = std::getenv("TFX_EMULATED_PROCESSORS");  // NOLINT(concurrency-mt-unsafe)
  *properties = {{}, 9, 0, processors != nullptr ? std::stoi(processors) : 2, most_shared_bytes};
  fmt::format_to_n(properties->name, sizeof properties->name - 1, "emulated GPU {}", device);
  return cudaSuccess;
}

// Memory

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Lock held(lock());
  *total = capacity(current_device);
  *free = *total - std::min(*total, used_bytes(current_device));
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return create(pool, properties->location.id);
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return destroy(pool); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaSetting /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*bytes*/) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool, cudaStream_t /*stream*/) {
  const Lock held(lock());
  return (*memory = allocate(pool->device, bytes)) != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

/// This happens as early as it may, so that work in other streams which still needs the memory faults.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const Lock held(lock());
  stream->end().await();
  release(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, cudaSetting /*flags*/) {
  const Lock held(lock());
  return (*memory = allocate(pinned, bytes)) != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* memory) {
  const Lock held(lock());
  release(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, cudaSetting /*flags*/) {
  const Lock held(lock());
  return register_range(memory, bytes) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaHostUnregister(void* memory) {
  const Lock held(lock());
  unregister_range(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return add(stream, [=] { std::memset(memory, value, bytes); });
}

/// As in CUDA, pageable memory has been read or written when this returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaSetting /*kind*/, cudaStream_t stream) {
  const Lock held(lock());
  if (bytes == 0) return cudaSuccess;
  if (owner_of(to) < 0) totals.bytes_to_host += bytes;
  if (owner_of(from) == pageable) {
    const auto* first = static_cast<const std::byte*>(from);
    return add(stream, [to, staged = Bytes(first, first + bytes)] { std::memcpy(to, staged.data(), staged.size()); });
  }
  add(stream, [=] { std::memcpy(to, from, bytes); });
  if (owner_of(to) == pageable) stream->end().await();
  return cudaSuccess;
}

// Streams and events

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, cudaSetting /*flags*/) {
  return create(stream, make_stream());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock held(lock());
  stream->end().await();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  const Lock held(lock());
  return add(stream, [mark = event->mark] { mark.await(); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, cudaSetting /*flags*/) {
  return create(event, current_device);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock held(lock());
  if (event->device != stream->stream->device) return cudaErrorInvalidValue;
  event->mark = stream->end();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock held(lock());
  event->mark.await();
  return cudaSuccess;
}

// Graphs and kernels

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaSetting /*mode*/) {
  return create(&stream->stream->captured);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  create(graph, std::move(*stream->stream->captured));
  return destroy(std::exchange(stream->stream->captured, nullptr));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, uint64_t /*flags*/) {
  return create(executable, graph->tasks);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Lock held(lock());
  require_current(stream);
  for (const auto& task : executable->tasks) stream->stream->add(task);
  ++totals.graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  return *attributes = {90, 0}, cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaSetting attribute, int value) {
  const Lock held(lock());
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (std::cmp_greater(value, most_shared_bytes)) return cudaErrorInvalidValue;
  static_cast<Kernel*>(const_cast<void*>(kernel))->most_shared_bytes = static_cast<size_t>(value);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* handle, void** arguments) {
  constexpr uint32_t most_blocks = 65535;  // along y and z
  const Lock held(lock());
  const auto* kernel = static_cast<const Kernel*>(handle);
  const auto [blocks, threads] = std::pair(config->gridDim, config->blockDim.x);
  if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0 || blocks.y > most_blocks || blocks.z > most_blocks ||
      threads == 0 || threads > most_threads || config->dynamicSmemBytes > kernel->most_shared_bytes) {
    return cudaErrorInvalidValue;
  }
  require_current(config->stream);
  const auto* first = static_cast<const std::byte*>(arguments[0]);
  Launch launch{kernel,
                current_device,
                blocks,
                threads,
                config->dynamicSmemBytes,
                config->numAttrs > 0,
                Bytes(first, first + kernel->argument_bytes)};
  check_addresses(launch.argument, current_device);
  return add(config->stream, [launch = std::move(launch)] { run(launch); });
}

// cuBLAS

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return create(handle, nullptr), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return destroy(handle), CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "out of memory"; }

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_stride,
                            const void* b, cudaDataType b_type, int b_stride, const void* beta, void* c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t /*compute*/,
                            cublasGemmAlgo_t /*algorithm*/) {
  constexpr ptrdiff_t vector = 16;
  if (a_operation != CUBLAS_OP_T || b_operation != CUBLAS_OP_N || a_type != CUDA_R_16F || b_type != CUDA_R_16F ||
      c_type != CUDA_R_32F || *static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0 ||
      k % vector != 0) {
    fail("this form of cublasGemmEx is not emulated");
  }
  require_current(handle->stream);
  add(handle->stream, [=] {
    const auto widened = [&](const void* halves, ptrdiff_t rows, ptrdiff_t stride) {
      Vector<float> all;
      for (ptrdiff_t row = 0; row < rows; ++row) {
        std::copy_n(static_cast<const _Float16*>(halves) + row * stride, k, std::back_inserter(all));
      }
      return all;
    };
    const Vector<float> left = widened(a, m, a_stride), right = widened(b, n, b_stride);
    for (ptrdiff_t j = 0; j < n; ++j) {
      for (ptrdiff_t i = 0; i < m; ++i) {
        const float *x = left.data() + i * k, *y = right.data() + j * k;
        std::array<float, vector> sums{};
        for (ptrdiff_t depth = 0; depth < k; depth += vector, x += vector, y += vector) {
          for (size_t lane = 0; lane < vector; ++lane) sums[lane] += x[lane] * y[lane];
        }
        static_cast<float*>(c)[j * c_stride + i] = std::reduce(sums.begin(), sums.end());
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
