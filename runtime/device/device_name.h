// How a user names a device: "cpu", "cuda" or "vulkan", and perhaps ":INDEX".
#pragma once

#include "format/module_generated.h"
#include "runtime/base/status.h"

namespace tegula::runtime {

constexpr std::string_view kCpuDevice = "cpu";

struct DeviceName {
  static Result<DeviceName> parse(std::string_view text);

  /// Empty for any that the module can use.
  std::string kind;
  std::optional<uint32_t> index = std::nullopt;
};

/// The kind of device that runs a variant.
std::string_view deviceKindOf(const format::VariantT &variant);

} // namespace tegula::runtime
