#include "runtime/api/weights.h"

#include "runtime/api/session.h"
#include "runtime/io/parameter_files.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

/// An external parameter, and where it is.
struct Binding {
  TensorType type;
  const StoredParameter *stored;
};

Result<std::vector<Binding>> bind(const format::VariantT &variant, const ParameterFiles &files) {
  constexpr size_t kMostNamed = 8;
  std::vector<Binding> bindings;
  std::string missing;
  size_t missingCount = 0;
  for (const auto &parameter : variant.parameters) {
    TensorType type{static_cast<ElementType>(parameter->element_type), parameter->shape};
    const StoredParameter *stored = files.find(parameter->name);
    if (stored)
      TEGULA_TRY(stored->check(type).status());
    else if (++missingCount <= kMostNamed)
      missing += concat(missing.empty() ? "" : ", ", parameter->name, " (", toString(type), ")");
    bindings.push_back({type, stored});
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
    TEGULA_ASSIGN(Tensor tensor, bindings[parameter].stored->load(bindings[parameter].type));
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

Result<Session> startInitializers(Bytes bytes, const CpuOptions &options, DeviceOptions device) {
  device.runApart = nullptr;
  TEGULA_ASSIGN(Module module, Module::fromMemory(bytes));
  TEGULA_ASSIGN(auto executable, Executable::load(std::move(module), {}, options, device));
  return Session::create(executable, options);
}

Status copyParameter(const Binding &binding, std::span<std::byte> weight, Gpu *gpu) {
  TEGULA_ASSIGN(Tensor tensor, binding.stored->load(binding.type));
  if (!gpu) {
    tensor.copyTo(weight);
    return {};
  }
  TEGULA_TRY(gpu->upload(weight, tensor.view().bytes()));
  tensor.dropPages();
  return {};
}

} // namespace

Result<PackedMemory> makeWeights(const Executable &executable,
                                 std::span<const std::string> parameterPaths,
                                 const CpuOptions &cpuOptions, const DeviceOptions &device) {
  const format::VariantT &variant = *executable.variant;
  if (variant.parameters.empty() && !parameterPaths.empty())
    return badInput("the module has no external parameters, so it cannot use ",
                    parameterPaths.front());
  TEGULA_ASSIGN(ParameterFiles files, ParameterFiles::open(parameterPaths));
  TEGULA_ASSIGN(std::vector<Binding> bindings, bind(variant, files));

  std::vector<uint64_t> sizes;
  sizes.reserve(variant.weights.size());
  for (const auto &weight : variant.weights)
    sizes.push_back(weight->size_bytes);
  TEGULA_ASSIGN(PackedMemory weights,
                PackedMemory::allocate(sizes, executable.home()).at("the weights"));

  // The compiler lists the initializers with the largest first, while most pages are untouched.
  auto runInitializers = [&]() -> Status {
    TEGULA_ASSIGN(
        Session session,
        startInitializers(executable.module.blob(variant.initializers_blob), cpuOptions, device)
            .at("the initializers"));
    for (const auto &initializer : variant.initializers)
      TEGULA_TRY(runInitializer(*initializer, session, bindings, weights));
    return {};
  };
  if (!variant.initializers.empty())
    TEGULA_TRY(device.runApart ? device.runApart(runInitializers, weights) : runInitializers());

  for (size_t index = 0; index < variant.weights.size(); ++index)
    if (int32_t parameter = variant.weights[index]->parameter; parameter >= 0)
      TEGULA_TRY(copyParameter(bindings[parameter], weights.buffers[index], executable.home()));
  return weights;
}

} // namespace tegula::runtime
