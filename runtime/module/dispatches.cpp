#include "runtime/module/dispatches.h"

#include "format/bytecode.h"
#include "format/preamble.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

/// Above this a double no longer holds every whole number, and no memory holds the tensor.
constexpr double kLargestSize = 0x1p53;

/// Steps are in the order of the code, with copies, fills and loads among them.
void addSteps(const format::VariantT &variant, const format::ProgramT &program,
              LaunchSteps &found) {
  const auto &steps = program.memory_map->steps;
  auto next = steps.begin();
  for (const format::Instruction &instruction : format::decode(program.code)) {
    if (instruction.info->opcode != format::Opcode::Launch)
      continue;
    const std::string &kernel = variant.kernels[instruction.operands[0]]->name;
    next = std::find_if(next, steps.end(), [&](auto &step) { return step->work == kernel; });
    if (next == steps.end())
      return;
    found[&program.code[instruction.position]] = (next++)->get();
  }
}

} // namespace

LaunchSteps findLaunchSteps(const format::VariantT &variant) {
  LaunchSteps found;
  for (const auto &program : variant.programs)
    if (program->memory_map)
      addSteps(variant, *program, found);
  return found;
}

double evaluateSum(std::span<const std::unique_ptr<format::ProductT>> products,
                   std::span<const uint64_t> arguments) {
  double sum = 0;
  for (const auto &product : products) {
    double value = product->factor;
    for (uint32_t argument : product->arguments)
      value *= argument < arguments.size()
                   ? static_cast<double>(static_cast<int64_t>(arguments[argument]))
                   : 0;
    sum += value;
  }
  return sum;
}

bool mayWrite(const format::KernelT &kernel, size_t argument) {
  bool isDescribed = false;
  for (const auto &tensor : kernel.tensors) {
    if (tensor->argument == argument && tensor->is_output)
      return true;
    isDescribed |= tensor->argument == argument;
  }
  return !isDescribed;
}

std::optional<TensorType> typeInLaunch(const format::KernelTensorT &tensor,
                                       std::span<const uint64_t> arguments) {
  std::optional<ElementType> element = format::elementTypeNumbered(tensor.element_type);
  if (!element || tensor.argument >= arguments.size() ||
      std::cmp_not_equal(std::ranges::count(tensor.shape, format::kDynamicSize),
                         tensor.sizes.size()))
    return std::nullopt;

  TensorType type{*element, tensor.shape};
  size_t next = 0;
  for (int64_t &size : type.shape) {
    if (size != format::kDynamicSize)
      continue;
    double value = evaluateSum(std::span(tensor.sizes).subspan(next++, 1), arguments);
    size = value >= 0 && value < kLargestSize ? static_cast<int64_t>(value) : -1;
  }
  return sizeBytesOf(type.element, type.shape).ok() ? std::optional(type) : std::nullopt;
}

} // namespace tegula::runtime
