// A GPU through CUDA's driver API.
//
// All work goes to one stream of the device's primary context, which frameworks share, so their
// arrays can be used where they lie. The stream waits for the default stream, as DLPack expects. A
// recording is launched command by command at first, and as a graph from its second run on.
#include "format/gpu_abi.h"
#include "runtime/device/cuda/driver.h"
#include "runtime/device/gpu.h"

#include <array>
#include <charconv>
#include <mutex>

namespace tegula::runtime {
namespace {

using cuda::Address;
using cuda::Code;
using cuda::Handle;

constexpr uint64_t kMostTiles = INT32_MAX;

Address addressOf(const void *pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

class CudaGpu final : public Gpu {
public:
  /// Holds the GPU for this thread, and leaves the thread's own context as it was.
  class Turn {
  public:
    explicit Turn(CudaGpu &gpu) : lock_(gpu.mutex_), driver_(gpu.driver_) {
      driver_.pushContext(gpu.context_);
    }
    ~Turn() {
      Handle popped = nullptr;
      driver_.popContext(&popped);
    }

  private:
    std::scoped_lock<std::mutex> lock_;
    const cuda::Driver &driver_;
  };

  explicit CudaGpu(const cuda::Driver &driver) : driver_(driver) {}

  ~CudaGpu() override {
    if (!context_)
      return;
    for (Handle stream : {stream_, captureStream_}) {
      Turn turn(*this);
      if (stream)
        driver_.destroyStream(stream);
    }
    driver_.releaseContext(device_);
  }

  Status open(uint32_t index) {
    int count = 0;
    TEGULA_TRY(driver_.check(driver_.deviceCount(&count), "needs a GPU of NVIDIA's"));
    name_ = concat(format::kCudaArchitecture, ":", index);
    if (std::cmp_greater_equal(index, count))
      return resourceFailure("needs ", name_, ", but the driver has ", counted(count, "device"));

    index_ = static_cast<int>(index);
    TEGULA_TRY(check(driver_.device(&device_, index_), "open"));
    std::array<char, 256> model = {};
    driver_.deviceName(model.data(), model.size() - 1, device_);
    model_ = model.data();
    TEGULA_TRY(check(driver_.retainContext(&context_, device_), "open"));

    // While a stream that waits for the default one is captured, other threads cannot use that.
    Turn turn(*this);
    TEGULA_TRY(check(driver_.createStream(&stream_, 0), "open"));
    return check(driver_.createStream(&captureStream_, cuda::kStreamNonBlocking), "open");
  }

  Result<std::byte *> allocate(size_t sizeBytes) override {
    Turn turn(*this);
    Address address = 0;
    Code code = driver_.allocate(&address, std::max<size_t>(sizeBytes, 1));
    if (code == cuda::kOutOfMemory) {
      size_t freeBytes = 0;
      size_t totalBytes = 0;
      driver_.memoryInfo(&freeBytes, &totalBytes);
      return outOfMemory(sizeBytes, totalBytes - freeBytes, totalBytes);
    }
    TEGULA_TRY(check(code, "allocate memory on"));
    return reinterpret_cast<std::byte *>(address);
  }

  void release(std::byte *address, size_t /*sizeBytes*/) override {
    Turn turn(*this);
    driver_.release(addressOf(address));
    ++releaseCount_;
  }

  bool holds(const void *address) override {
    Turn turn(*this);
    unsigned type = 0;
    int index = -1;
    return driver_.pointerAttribute(&type, cuda::kPointerMemoryType, addressOf(address)) == 0 &&
           type == cuda::kDeviceMemory &&
           driver_.pointerAttribute(&index, cuda::kPointerDeviceOrdinal, addressOf(address)) == 0 &&
           index == index_;
  }

  Status upload(std::span<std::byte> to, Bytes host) override {
    Turn turn(*this);
    if (to.empty())
      return {};
    return await(driver_.upload(addressOf(to.data()), host.data(), to.size(), stream_), "copy to");
  }

  Status download(std::span<std::byte> host, Bytes from) override {
    Turn turn(*this);
    if (from.empty())
      return {};
    return await(driver_.download(host.data(), addressOf(from.data()), from.size(), stream_),
                 "copy from");
  }

  Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) override;

  [[nodiscard]] const cuda::Driver &driver() const { return driver_; }
  [[nodiscard]] Handle stream() const { return stream_; }
  [[nodiscard]] Handle captureStream() const { return captureStream_; }

  Status check(Code code, std::string_view verb) const {
    return code == 0 ? Status() : driver_.check(code, concat("cannot ", verb, " ", name_));
  }

  /// Waits for the stream, if the work that gave `code` was started.
  Status await(Code code, std::string_view verb) const {
    return check(code == 0 ? driver_.synchronize(stream_) : code, verb);
  }

private:
  Status checkFeature(std::string_view feature) const {
    int major = 0;
    int minor = 0;
    driver_.deviceAttribute(&major, cuda::kComputeCapabilityMajor, device_);
    driver_.deviceAttribute(&minor, cuda::kComputeCapabilityMinor, device_);
    int needed = INT32_MAX;
    if (feature.starts_with("sm_"))
      std::from_chars(feature.data() + 3, feature.data() + feature.size(), needed);
    if (needed <= 10 * major + minor)
      return {};
    return resourceFailure("needs ", feature, ", and ", name_, " is sm_", 10 * major + minor);
  }

  cuda::Driver driver_;
  std::mutex mutex_;
  int index_ = 0;
  int device_ = 0;
  Handle context_ = nullptr;
  Handle stream_ = nullptr;
  Handle captureStream_ = nullptr;
};

class CudaKernels final : public GpuKernels {
public:
  CudaKernels(CudaGpu &gpu, const format::VariantT &variant)
      : gpu_(gpu), driver_(gpu.driver()), variant_(variant) {}
  CudaKernels(const CudaKernels &) = delete;
  CudaKernels &operator=(const CudaKernels &) = delete;

  ~CudaKernels() override {
    CudaGpu::Turn turn(gpu_);
    for (Handle module : modules_)
      driver_.unloadModule(module);
  }

  Status load(Bytes code) {
    CudaGpu::Turn turn(gpu_);
    for (const auto &kernel : variant_.kernels) {
      std::string verb = concat("load kernel ", kernel->name, " on");
      Handle module = nullptr;
      TEGULA_TRY(gpu_.check(driver_.loadModule(&module, &code[kernel->entry_offset]), verb));
      modules_.push_back(module);
      TEGULA_TRY(gpu_.check(
          driver_.findFunction(&functions_.emplace_back(), module, kernel->name.c_str()), verb));
      if (uint32_t sizeBytes = format::dynamicSharedBytes(kernel->shared_bytes))
        TEGULA_TRY(gpu_.check(driver_.setAttribute(functions_.back(), cuda::kMostDynamicSharedBytes,
                                                   static_cast<int>(sizeBytes)),
                              verb));
    }
    return {};
  }

  Result<std::unique_ptr<GpuRecording>> record(std::span<const GpuCommand> commands) override;

  Status enqueue(std::span<const GpuCommand> commands, Handle stream) const {
    for (const GpuCommand &command : commands) {
      const GpuCommand::Argument &target = command.arguments.front();
      if (command.kind == GpuCommand::Kind::Launch)
        TEGULA_TRY(launch(command, stream));
      else if (command.kind == GpuCommand::Kind::Fill)
        TEGULA_TRY(gpu_.check(fill(command, stream), "fill memory on"));
      else
        TEGULA_TRY(gpu_.check(
            driver_.copy(target.value, command.arguments[1].value, target.sizeBytes, stream),
            "copy memory on"));
    }
    return {};
  }

private:
  Status launch(const GpuCommand &command, Handle stream) const {
    const format::KernelT &kernel = *variant_.kernels[command.kernel];
    if (command.count > kMostTiles)
      return resourceFailure("kernel ", kernel.name, " needs ", command.count,
                             " workgroups, and CUDA's limit is ", kMostTiles);
    std::vector<void *> parameters;
    parameters.reserve(command.arguments.size());
    for (const GpuCommand::Argument &argument : command.arguments)
      parameters.push_back(const_cast<uint64_t *>(&argument.value));

    Code code = driver_.launch(
        functions_[command.kernel], command.count, 1, 1, kernel.workgroup_size, 1, 1,
        format::dynamicSharedBytes(kernel.shared_bytes), stream, parameters.data(), nullptr);
    return code == 0 ? Status() : gpu_.check(code, concat("launch kernel ", kernel.name, " on"));
  }

  /// A pattern of 8 bytes is two columns of 4.
  Code fill(const GpuCommand &command, Handle stream) const {
    Address target = command.arguments[0].value;
    size_t count = command.arguments[0].sizeBytes / command.count;
    uint64_t pattern = command.arguments[1].value;
    if (command.count == 1)
      return driver_.fill8(target, pattern, count, stream);
    if (command.count == 2)
      return driver_.fill16(target, pattern, count, stream);
    if (command.count == 4 || pattern >> 32 == (pattern & UINT32_MAX))
      return driver_.fill32(target, pattern, count * command.count / 4, stream);
    Code code = driver_.fillRows(target, 8, pattern, 1, count, stream);
    return code != 0 ? code : driver_.fillRows(target + 4, 8, pattern >> 32, 1, count, stream);
  }

  CudaGpu &gpu_;
  const cuda::Driver &driver_;
  const format::VariantT &variant_;
  std::vector<Handle> modules_;
  std::vector<Handle> functions_;
};

class CudaRecording final : public GpuRecording {
public:
  CudaRecording(CudaGpu &gpu, const CudaKernels &kernels, std::span<const GpuCommand> commands)
      : gpu_(gpu), driver_(gpu.driver()), kernels_(kernels), commands_(commands) {}
  CudaRecording(const CudaRecording &) = delete;
  CudaRecording &operator=(const CudaRecording &) = delete;

  ~CudaRecording() override {
    CudaGpu::Turn turn(gpu_);
    if (instance_)
      driver_.destroyInstance(instance_);
  }

  Status run() override {
    CudaGpu::Turn turn(gpu_);
    if (std::exchange(hasRun_, true) && !instance_ && commands_.size() > 1)
      TEGULA_TRY(capture());
    if (instance_)
      return gpu_.await(driver_.launchInstance(instance_, gpu_.stream()), "run kernels on");

    Status enqueued = kernels_.enqueue(commands_, gpu_.stream());
    Status done = gpu_.await(0, "run kernels on");
    return enqueued.ok() ? done : enqueued;
  }

private:
  Status capture() {
    constexpr std::string_view kVerb = "make a graph for";
    Handle stream = gpu_.captureStream();
    TEGULA_TRY(gpu_.check(driver_.beginCapture(stream, cuda::kCaptureThreadLocal), kVerb));
    Status enqueued = kernels_.enqueue(commands_, stream);
    Handle graph = nullptr;
    Code code = driver_.endCapture(stream, &graph);
    if (code == 0 && enqueued.ok())
      code = driver_.instantiate(&instance_, graph, 0);
    if (graph)
      driver_.destroyGraph(graph);
    return enqueued.ok() ? gpu_.check(code, kVerb) : enqueued;
  }

  CudaGpu &gpu_;
  const cuda::Driver &driver_;
  const CudaKernels &kernels_;
  std::span<const GpuCommand> commands_;
  bool hasRun_ = false;
  Handle instance_ = nullptr;
};

Result<std::unique_ptr<GpuRecording>> CudaKernels::record(std::span<const GpuCommand> commands) {
  return std::unique_ptr<GpuRecording>(new CudaRecording(gpu_, *this, commands));
}

Result<std::unique_ptr<GpuKernels>> CudaGpu::load(const format::VariantT &variant, Bytes code) {
  for (const std::string &feature : variant.features)
    TEGULA_TRY(checkFeature(feature));
  auto kernels = std::make_unique<CudaKernels>(*this, variant);
  TEGULA_TRY(kernels->load(code));
  return std::unique_ptr<GpuKernels>(std::move(kernels));
}

} // namespace

Result<std::shared_ptr<Gpu>> openCuda(std::optional<uint32_t> index) {
  TEGULA_ASSIGN(cuda::Driver driver, cuda::Driver::load());
  auto gpu = std::make_shared<CudaGpu>(driver);
  // The driver lists the fastest first.
  TEGULA_TRY(gpu->open(index.value_or(0)));
  return std::shared_ptr<Gpu>(std::move(gpu));
}

} // namespace tegula::runtime
