#include "runtime/device/device_name.h"

#include "format/gpu_abi.h"

#include <charconv>

namespace tegula::runtime {

Result<DeviceName> DeviceName::parse(std::string_view text) {
  size_t colon = text.find(':');
  DeviceName name{std::string(text.substr(0, colon))};
  bool isSound = name.kind == kCpuDevice || format::isGpuArchitecture(name.kind);
  if (colon != std::string_view::npos) {
    const char *end = text.data() + text.size();
    auto [stop, error] = std::from_chars(text.data() + colon + 1, end, name.index.emplace());
    isSound &= error == std::errc() && stop == end && (name.kind != kCpuDevice || name.index == 0);
  }
  if (!isSound)
    return badInput("expected the device cpu, cuda[:INDEX] or vulkan[:INDEX], got '", text, "'");
  return name;
}

std::string_view deviceKindOf(const format::VariantT &variant) {
  return format::isGpuArchitecture(variant.architecture) ? variant.architecture : kCpuDevice;
}

} // namespace tegula::runtime
