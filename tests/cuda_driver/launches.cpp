// The emulated driver's modules, launches and graphs.
//
// A graph's nodes run in an order that only their dependencies allow: of those that are ready, the
// last to be added goes first. So a missing dependency gives wrong results.
#include "tests/cuda_driver/device.h"
#include "tests/cuda_driver/tensor_maps.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

using namespace tegula::emulator;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
struct LaunchRequest {
  const Kernel *kernel;
  unsigned blocks, blocksY, blocksZ;
  unsigned threads, threadsY, threadsZ;
  unsigned sharedBytes;
  void **parameters;
  void **extra;
};

/// A launch that has been checked, with its own copy of its parameters.
struct Launch {
  const Kernel *kernel = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned sharedBytes = 0;
  std::vector<uint64_t> words;
};

struct Node {
  Launch launch;
  /// In its graph, as are those that wait for it.
  size_t number = 0;
  size_t dependencyCount = 0;
  std::vector<size_t> dependents;
};

struct Graph {
  std::vector<std::shared_ptr<Node>> nodes;
};

struct Instance {
  /// The nodes of its graph, which are gone once that is destroyed.
  std::map<const Node *, std::weak_ptr<Node>> originals;
  std::vector<Launch> launches;
  std::vector<size_t> order;
};

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr uint64_t kMostSharedBytes = uint64_t{48} << 10;
constexpr size_t kMostParameterBytes = 4096;

void checkLimits(const Kernel &kernel, int capability) {
  uint64_t sharedBytes = 0;
  for (auto [start, end] : kernel.sharedArrays)
    sharedBytes += end - start;
  if (kernel.isSpecific && kernel.architecture != capability)
    throw Fault(kernel.name + " is for GPUs of another version alone");
  if (kernel.architecture > capability || sharedBytes > kMostSharedBytes ||
      (!kernel.parameters.empty() && kernel.parameters.back().second > kMostParameterBytes))
    throw Fault(kernel.name +
                " needs a later GPU, or passes a limit on its shared memory or its parameters");
  if (const char *part = setting("REJECT"); part && kernel.name.find(part) != std::string::npos)
    throw Fault(kernel.name + " is rejected, as TEGULA_EMULATOR_REJECT asks");
}

/// Empty unless the text's version of PTX is later than the driver. That of CUDA 11.4 is 7.4.
std::string complaintAboutVersion(const char *text) {
  int major = 0;
  int minor = 0;
  if (const char *directive = std::strstr(text, ".version"))
    std::sscanf(directive, ".version %d.%d", &major, &minor); // NOLINT(*-err34-c, *-conversion)
  if (std::cmp_less_equal(1000 * (major + 4) + 10 * minor, setting("VERSION", 13000)))
    return "";
  return "Unsupported .version " + std::to_string(major) + "." + std::to_string(minor);
}

/// As NVIDIA's driver does, it tells the reason only to a caller who gives it a buffer.
void writeLog(const std::string &text, std::span<const int> options, void **values) {
  constexpr int kErrorLogBuffer = 5;
  constexpr int kErrorLogBufferBytes = 6;
  auto buffer = std::ranges::find(options, kErrorLogBuffer);
  auto size = std::ranges::find(options, kErrorLogBufferBytes);
  if (buffer != options.end() && size != options.end())
    std::snprintf(static_cast<char *>(values[buffer - options.begin()]),
                  reinterpret_cast<uintptr_t>(values[size - options.begin()]),
                  "emulated ptxas: %s\n", text.c_str());
}

Code prepareLaunch(const LaunchRequest &request, Launch &launch) {
  const Kernel &kernel = *request.kernel;
  if (request.blocksY * request.blocksZ * request.threadsY * request.threadsZ != 1 || request.extra)
    return complain(kInvalidValue, "the emulator has only launches of one dimension");
  if (request.blocks == 0 || request.blocks > INT32_MAX || request.threads == 0 ||
      request.threads > kMostThreads || request.sharedBytes > kernel.mostDynamicSharedBytes ||
      (kernel.requiredThreads != 0 && request.threads != kernel.requiredThreads))
    return complain(kInvalidValue, "a launch of " + kernel.name + " passes a limit");

  launch = {&kernel, request.blocks, request.threads, request.sharedBytes,
            copyParameters(kernel, request.parameters)};
  return kSuccess;
}

Code submit(Device &gpu, const Launch &launch) {
  return gpu.submit([&gpu, launch] {
    const Kernel &kernel = *launch.kernel;
    try {
      runKernel(kernel, launch.blocks, launch.threads, launch.words, gpu.memory,
                gpu.reportPath ? &gpu.accesses[kernel.name] : nullptr, launch.sharedBytes);
    } catch (const std::exception &error) {
      gpu.failure = complain(kLaunchFailed, "kernel " + kernel.name + ": " + error.what());
    }
  });
}

std::vector<size_t> orderOf(const Graph &graph) {
  std::vector<size_t> order;
  std::vector<size_t> ready;
  std::vector<size_t> awaited;
  for (const auto &node : graph.nodes) {
    awaited.push_back(node->dependencyCount);
    if (node->dependencyCount == 0)
      ready.push_back(node->number);
  }
  while (!ready.empty()) {
    order.push_back(ready.back());
    ready.pop_back();
    for (size_t dependent : graph.nodes[order.back()]->dependents)
      if (--awaited[dependent] == 0)
        ready.push_back(dependent);
  }
  return order;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, *-missing-prototypes): the API is NVIDIA's.
extern "C" {

Code cuModuleLoadDataEx(Kernel **module, const char *text, unsigned optionCount, int *options,
                        void **values) {
  return outsideCaptures([&](Device &gpu) {
    if (std::string complaint = complaintAboutVersion(text); !complaint.empty()) {
      writeLog(complaint, {options, optionCount}, values);
      return kUnsupportedPtxVersion;
    }
    try {
      Kernel kernel = readPtx(text);
      checkLimits(kernel, gpu.capability);
      *module = new Kernel(std::move(kernel));
      return kSuccess;
    } catch (const std::exception &error) {
      writeLog(error.what(), {options, optionCount}, values);
      return kInvalidPtx;
    }
  });
}

Code cuModuleUnload(Kernel *module) {
  return onceStarted([&] {
    for (Device &gpu : devices())
      gpu.complete();
    delete module;
    return kSuccess;
  });
}

Code cuModuleGetFunction(Kernel **function, Kernel *module, const char *name) {
  *function = module;
  return module->name == name ? kSuccess : kNotFound;
}

Code cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  constexpr int kMostDynamicSharedBytes = 8;
  static const std::map<int, int> kKibibytes = {{80, 163}, {87, 163}, {90, 227}, {100, 227}};
  return inContext([&](Device &gpu) {
    int most = (kKibibytes.contains(gpu.capability) ? kKibibytes.at(gpu.capability) : 99) << 10;
    if (attribute != kMostDynamicSharedBytes || value < 0 || value > most)
      return complain(kInvalidValue, kernel->name + " asks for more shared memory than there is");
    kernel->mostDynamicSharedBytes = value;
    return kSuccess;
  });
}

Code cuTensorMapEncodeTiled(void *encoded, int type, uint32_t rank, uint64_t address,
                            const uint64_t *sizes, const uint64_t *strideBytes, const uint32_t *box,
                            const uint32_t *steps, int interleave, int swizzle, int fetch,
                            int fill) {
  enum : uint8_t { kUnsigned16 = 1, kSwizzle128Bytes = 3, kLongestFetch = 3 };
  return inContext([&](Device &) {
    if (type != kUnsigned16 || interleave != 0 || swizzle != kSwizzle128Bytes || fill != 0 ||
        fetch > kLongestFetch || std::count(steps, steps + rank, 1) != rank)
      return complain(kInvalidValue, "the emulator lacks this kind of tensor map");
    if (reinterpret_cast<uintptr_t>(encoded) % TensorMap::kAlignmentBytes != 0)
      return complain(kInvalidValue, "a tensor map is not aligned");
    try {
      new (encoded) TensorMap(address, {sizes, rank}, strideBytes, box);
      return kSuccess;
    } catch (const Fault &fault) {
      return complain(kInvalidValue, fault.what());
    }
  });
}

Code cuLaunchKernel(const Kernel *kernel, unsigned blocks, unsigned blocksY, unsigned blocksZ,
                    unsigned threads, unsigned threadsY, unsigned threadsZ, unsigned sharedBytes,
                    void * /*stream*/, void **parameters, void **extra) {
  return inContext([&](Device &gpu) {
    Launch launch;
    if (Code code = prepareLaunch({kernel, blocks, blocksY, blocksZ, threads, threadsY, threadsZ,
                                   sharedBytes, parameters, extra},
                                  launch))
      return code;
    ++gpu.totals["launches"];
    return submit(gpu, launch);
  });
}

Code cuGraphCreate(Graph **graph, unsigned flags) {
  return inContext([&](Device &) {
    if (flags != 0)
      return kInvalidValue;
    *graph = new Graph;
    return kSuccess;
  });
}

Code cuGraphAddKernelNode(Node **handle, Graph *graph, Node *const *dependencies, size_t count,
                          const LaunchRequest *request) {
  return inContext([&](Device &) {
    auto node = std::make_shared<Node>(Node{{}, graph->nodes.size(), count, {}});
    if (Code code = prepareLaunch(*request, node->launch))
      return code;
    for (Node *dependency : std::span(dependencies, count))
      dependency->dependents.push_back(node->number);
    *handle = graph->nodes.emplace_back(std::move(node)).get();
    return kSuccess;
  });
}

Code cuGraphInstantiateWithFlags(Instance **handle, const Graph *graph, uint64_t /*flags*/) {
  return inContext([&](Device &gpu) {
    ++gpu.totals["graph_instantiations"];
    Instance &instance = *(*handle = new Instance{{}, {}, orderOf(*graph)});
    for (const auto &node : graph->nodes) {
      instance.originals[node.get()] = node;
      instance.launches.push_back(node->launch);
    }
    return kSuccess;
  });
}

/// Launches that were already made are not affected.
Code cuGraphExecKernelNodeSetParams(Instance *instance, const Node *node,
                                    const LaunchRequest *request) {
  return inContext([&](Device &gpu) {
    auto original = instance->originals.find(node);
    if (original == instance->originals.end() || original->second.expired())
      return complain(kInvalidValue, "the node is not in the graph that was instantiated");
    ++gpu.totals["graph_updates"];
    return prepareLaunch(*request, instance->launches[node->number]);
  });
}

Code cuGraphLaunch(const Instance *instance, void * /*stream*/) {
  return inContext([&](Device &gpu) {
    ++gpu.totals["graph_launches"];
    for (size_t number : instance->order)
      submit(gpu, instance->launches[number]);
    return kSuccess;
  });
}

Code cuGraphDestroy(Graph *graph) {
  return onceStarted([&] {
    delete graph;
    return kSuccess;
  });
}

Code cuGraphExecDestroy(Instance *instance) {
  return onceStarted([&] {
    delete instance;
    return kSuccess;
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, *-missing-prototypes)
