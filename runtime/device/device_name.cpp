#include "runtime/device/device_name.h"

#include "format/gpu_abi.h"
#include "runtime/base/text.h"

namespace tegula::runtime {

Result<DeviceName> DeviceName::parse(std::string_view text) {
  size_t colon = text.find(':');
  DeviceName name{std::string(text.substr(0, colon))};
  bool isSound = name.kind == kCpuDevice || format::isGpuArchitecture(name.kind);
  if (colon != std::string_view::npos) {
    name.index = numberIn<uint32_t>(text.substr(colon + 1));
    isSound &= name.index && (name.kind != kCpuDevice || name.index == 0);
  }
  if (!isSound)
    return badInput("expected the device cpu, cuda[:INDEX] or vulkan[:INDEX], got '", text, "'");
  return name;
}

std::string_view deviceKindOf(const format::VariantT &variant) {
  return format::isGpuArchitecture(variant.architecture) ? variant.architecture : kCpuDevice;
}

} // namespace tegula::runtime
