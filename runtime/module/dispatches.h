// What a module says about its launches, for those who watch them: where each comes from in the
// user's program, which tensors it has and how much work it is.
#pragma once

#include "runtime/module/module.h"

#include <unordered_map>

namespace tegula::runtime {

/// The step of each `launch` in the variant's programs, by the address of the instruction.
using LaunchSteps = std::unordered_map<const uint32_t *, const format::StepT *>;
LaunchSteps findLaunchSteps(const format::VariantT &variant);

/// The value of a sum of products, for the arguments of one launch.
double evaluateSum(std::span<const std::unique_ptr<format::ProductT>> products,
                   std::span<const uint64_t> arguments);

/// Whether a kernel may write to the buffer in that argument, as is assumed of one that is not
/// described.
bool mayWrite(const format::KernelT &kernel, size_t argument);

/// The type that a kernel's tensor has in one launch. Nothing if the two do not fit together.
std::optional<TensorType> typeInLaunch(const format::KernelTensorT &tensor,
                                       std::span<const uint64_t> arguments);

} // namespace tegula::runtime
