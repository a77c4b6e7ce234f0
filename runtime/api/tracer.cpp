#include "runtime/api/tracer.h"

#include "runtime/io/tensor_text.h"

#include <cstdio>

namespace tegula::runtime {
namespace {

class Tracer final : public LaunchObserver {
public:
  Tracer(const format::VariantT &variant, std::optional<uint32_t> rank)
      : variant_(variant), steps_(findLaunchSteps(variant)),
        process_(rank ? concat("rank ", *rank, ": ") : "") {}

  void beforeLaunch(const Launch &launch) override { print(launch, /*areOutputs=*/false); }
  void afterLaunch(const Launch &launch) override { print(launch, /*areOutputs=*/true); }

private:
  void print(const Launch &launch, bool areOutputs) const {
    auto found = steps_.find(launch.instruction);
    if (found == steps_.end() || found->second->traced_as.empty())
      return;

    const format::StepT &step = *found->second;
    std::string text = concat("=== ", process_, step.traced_as, "::", step.work,
                              step.name.empty() ? "" : " (" + step.name + ")",
                              areOutputs ? " outputs" : " inputs", " ===\n");
    for (const auto &tensor : variant_.kernels[launch.kernel]->tensors) {
      std::optional<TensorType> type = typeInLaunch(*tensor, launch.arguments);
      if (type && tensor->is_output == areOutputs) {
        const auto *data = reinterpret_cast<const std::byte *>(launch.arguments[tensor->argument]);
        text += formatTensor({type->element, type->shape, data}) + "\n";
      }
    }
    std::fputs((text + "\n").c_str(), stderr);
  }

  const format::VariantT &variant_;
  LaunchSteps steps_;
  std::string process_;
};

} // namespace

bool isTraced(const format::VariantT &variant) {
  for (const auto &program : variant.programs)
    if (program->memory_map)
      for (const auto &step : program->memory_map->steps)
        if (!step->traced_as.empty())
          return true;
  return false;
}

std::unique_ptr<LaunchObserver> makeTracer(const format::VariantT &variant,
                                           std::optional<uint32_t> rank) {
  return isTraced(variant) ? std::make_unique<Tracer>(variant, rank) : nullptr;
}

} // namespace tegula::runtime
