#include "runtime/device/cuda/tensor_maps.h"

#include "runtime/module/dispatches.h"

#include <cmath>
#include <optional>

namespace tegula::runtime::cuda {
namespace {

// The values of cuda.h's enumerations. A copy only moves bits, so every factor goes as an integer.
constexpr int kUnsigned16 = 1;
constexpr int kNoInterleave = 0;
constexpr int kSwizzle128Bytes = 3;
constexpr int kFetch128Bytes = 2;
constexpr int kFillWithZeros = 0;

/// A coordinate has 32 bits and a sign, and a kernel may ask for a few boxes past the end.
constexpr double kLongestDimension = 0x1p30;
constexpr double kStrideLimitBytes = 0x1p40;

/// A map with the sizes of one launch.
struct View {
  Address address = 0;
  std::array<uint64_t, format::kMostMapDimensions> sizes = {};
  std::array<uint64_t, format::kMostMapDimensions> strideBytes = {};
  std::array<uint32_t, format::kMostMapDimensions> box = {};
};

bool isAligned(double bytes) {
  return std::fmod(bytes, format::kMapAlignmentBytes) == 0;
}

/// Nothing if the copy engine cannot follow it, or could leave the buffer by it.
std::optional<View> viewOf(const format::TensorMapT &map, const GpuCommand &command,
                           std::span<const uint64_t> arguments) {
  if (map.argument >= arguments.size() || !command.arguments[map.argument].isBuffer())
    return std::nullopt;

  View view;
  double offsetBytes = evaluateSum(map.offset_bytes, arguments);
  double endBytes = offsetBytes + format::kMapElementBytes;
  for (size_t number = 0; number < map.dimensions.size(); ++number) {
    const format::TensorMapDimensionT &dimension = *map.dimensions[number];
    double size = evaluateSum(dimension.size, arguments);
    double strideBytes = evaluateSum(dimension.stride_bytes, arguments);
    bool isReachable = size >= 1 && size <= kLongestDimension && strideBytes > 0 &&
                       strideBytes < kStrideLimitBytes && (number == 0 || isAligned(strideBytes));
    if (!isReachable)
      return std::nullopt;
    view.sizes[number] = static_cast<uint64_t>(size);
    view.strideBytes[number] = static_cast<uint64_t>(strideBytes);
    view.box[number] = dimension.box;
    endBytes += (size - 1) * strideBytes;
  }

  const GpuCommand::Argument &buffer = command.arguments[map.argument];
  bool isInside = offsetBytes >= 0 && endBytes <= static_cast<double>(buffer.sizeBytes);
  if (!isInside)
    return std::nullopt;
  view.address = buffer.value + static_cast<uint64_t>(offsetBytes);
  return view.address % format::kMapAlignmentBytes == 0 ? std::optional(view) : std::nullopt;
}

} // namespace

Status TensorMaps::addParameters(const Context &context, const format::KernelT &kernel,
                                 const GpuCommand &command, std::vector<void *> &parameters) {
  if (kernel.tensor_maps.empty())
    return {};
  maps_.assign(kernel.tensor_maps.size(), {});
  parameters.push_back(&areEncoded_);
  for (Encoded &map : maps_)
    parameters.push_back(&map);

  std::vector<uint64_t> arguments;
  arguments.reserve(command.arguments.size());
  for (const GpuCommand::Argument &argument : command.arguments)
    arguments.push_back(argument.value);

  areEncoded_ = 0;
  for (size_t number = 0; number < maps_.size(); ++number) {
    const format::TensorMapT &map = *kernel.tensor_maps[number];
    std::optional<View> view = viewOf(map, command, arguments);
    if (!view)
      return {};
    std::array<uint32_t, format::kMostMapDimensions> steps = {1, 1, 1, 1, 1};
    Code code = context.driver().encodeTensorMap(
        &maps_[number], kUnsigned16, map.dimensions.size(), view->address, view->sizes.data(),
        &view->strideBytes[1], view->box.data(), steps.data(), kNoInterleave, kSwizzle128Bytes,
        kFetch128Bytes, kFillWithZeros);
    if (code != 0)
      return context.check(code, concat("make a tensor map for kernel ", kernel.name, " on"));
  }
  areEncoded_ = 1;
  return {};
}

} // namespace tegula::runtime::cuda
