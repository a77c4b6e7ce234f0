#include "runtime/api/weights.h"

#include "runtime/api/session.h"
#include "runtime/io/parameter_files.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

/// An external parameter, and where it is.
struct Binding {
  /// As it is in its file.
  TensorType type;
  std::optional<Sharding> sharding;
  uint32_t rank;
  /// Null for the rank of the process.
  const StoredParameter *stored;

  [[nodiscard]] Result<Tensor> load() const {
    if (stored)
      return sharding ? stored->load(type, Shard{*sharding, rank}) : stored->load(type);
    TEGULA_ASSIGN(Memory number, Memory::copyOf(std::as_bytes(std::span(&rank, 1))));
    return Tensor(type, std::move(number));
  }
};

Result<std::vector<Binding>> bind(const format::VariantT &variant, const ParameterFiles &files,
                                  uint32_t rank) {
  constexpr size_t kMostNamed = 8;
  std::vector<Binding> bindings;
  std::string missing;
  size_t missingCount = 0;
  for (const auto &parameter : variant.parameters) {
    TensorType type{static_cast<ElementType>(parameter->element_type), parameter->shape};
    std::optional<Sharding> sharding = shardingOf(*parameter);
    if (sharding)
      type.shape = sharding->wholeShape(type.shape);

    const StoredParameter *stored = parameter->is_rank ? nullptr : files.find(parameter->name);
    if (stored)
      TEGULA_TRY(stored->check(type).status());
    else if (!parameter->is_rank && ++missingCount <= kMostNamed)
      missing += concat(missing.empty() ? "" : ", ", parameter->name, " (", toString(type), ")");
    bindings.push_back({type, sharding, rank, stored});
  }

  if (missingCount == 0)
    return bindings;
  return badInput("the module needs ", counted(missingCount, "external parameter"),
                  " that no file given with --parameters has: ", missing,
                  missingCount > kMostNamed ? ", ..." : "");
}

Status runInitializer(const format::InitializerT &initializer, Session &session,
                      std::span<const Binding> bindings, const PackedMemory &weights) {
  TEGULA_ASSIGN(size_t function, session.module().findFunction(initializer.function));
  std::span<const Parameter> expected = session.module().signatures()[function].arguments;

  std::vector<Tensor> tensors;
  for (uint32_t parameter : initializer.arguments) {
    TEGULA_ASSIGN(Tensor tensor, bindings[parameter].load());
    tensors.push_back(std::move(tensor));
  }

  // Inside a program, integers have no sign.
  std::vector<TensorView> arguments;
  for (size_t index = 0; index < std::min(tensors.size(), expected.size()); ++index) {
    arguments.push_back(tensors[index].view());
    if (infoOf(arguments.back().element).bits == infoOf(expected[index].type.element).bits)
      arguments.back().element = expected[index].type.element;
  }
  std::vector<Destination> destinations;
  destinations.reserve(initializer.results.size());
  for (uint32_t weight : initializer.results)
    destinations.push_back(weights.buffers[weight]);

  TEGULA_TRY(session.call(function, arguments, destinations).status());
  std::ranges::for_each(tensors, &Tensor::dropPages);
  return {};
}

Result<Session> startInitializers(const Module &outer, size_t blob, const CpuOptions &options,
                                  DeviceOptions device) {
  device.runApart = nullptr;
  device.communicator = nullptr;
  if (outer.isPassing(blob))
    TEGULA_TRY(outer.pass(blob));

  // The checksum of the blob covers all that is in it.
  TEGULA_ASSIGN(Module module, Module::fromMemory(outer.blob(blob), {.checkWeights = false}));
  TEGULA_ASSIGN(auto executable, Executable::load(std::move(module), {}, options, device));
  return Session::create(executable, options);
}

Status copyParameter(const Binding &binding, std::span<std::byte> weight, Gpu *gpu) {
  TEGULA_ASSIGN(Tensor tensor, binding.load());
  if (!gpu) {
    tensor.copyTo(weight);
    return {};
  }
  TEGULA_TRY(gpu->upload(weight, tensor.view().bytes()));
  tensor.dropPages();
  return {};
}

Status copyShard(const Module &module, size_t blob, std::span<std::byte> weight, Gpu *gpu) {
  return module.pass(blob, [&](uint64_t offset, Bytes piece) {
    if (gpu)
      return gpu->upload(weight.subspan(offset, piece.size()), piece);
    std::ranges::copy(piece, &weight[offset]);
    return Status();
  });
}

} // namespace

Result<PackedMemory> makeWeights(const Executable &executable,
                                 std::span<const std::string> parameterPaths,
                                 const CpuOptions &cpuOptions, const DeviceOptions &device) {
  const format::VariantT &variant = *executable.variant;
  const Module &module = executable.module;
  uint32_t rank = executable.communicator ? executable.communicator->rank() : 0;
  if (!needsParameterFiles(variant) && !parameterPaths.empty())
    return badInput("the module has no external parameters, so it cannot use ",
                    parameterPaths.front());
  TEGULA_ASSIGN(ParameterFiles files, ParameterFiles::open(parameterPaths));
  TEGULA_ASSIGN(std::vector<Binding> bindings, bind(variant, files, rank));

  std::vector<uint64_t> sizes;
  sizes.reserve(variant.weights.size());
  for (const auto &weight : variant.weights)
    sizes.push_back(weight->size_bytes);
  TEGULA_ASSIGN(PackedMemory weights,
                PackedMemory::allocate(sizes, executable.home()).at("the weights"));

  // The compiler lists the initializers with the largest first, while most pages are untouched.
  auto runInitializers = [&]() -> Status {
    TEGULA_ASSIGN(Session session,
                  startInitializers(module, variant.initializers_blob, cpuOptions, device)
                      .at("the initializers"));
    for (const auto &initializer : variant.initializers) {
      TEGULA_TRY(runInitializer(*initializer, session, bindings, weights));
      if (module.isPassing(variant.initializers_blob))
        module.dropPages();
    }
    return {};
  };
  if (!variant.initializers.empty())
    TEGULA_TRY(device.runApart ? device.runApart(runInitializers, weights) : runInitializers());

  for (size_t index = 0; index < variant.weights.size(); ++index) {
    const format::WeightT &weight = *variant.weights[index];
    std::span<std::byte> buffer = weights.buffers[index];
    if (weight.parameter >= 0)
      TEGULA_TRY(copyParameter(bindings[weight.parameter], buffer, executable.home()));
    if (!weight.shards.empty())
      TEGULA_TRY(copyShard(module, weight.shards[rank], buffer, executable.home()));
  }
  return weights;
}

} // namespace tegula::runtime
