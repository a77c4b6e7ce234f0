#include "runtime/device/cuda/context.h"

#include "format/gpu_abi.h"
#include "runtime/device/gpu.h"

#include <array>
#include <charconv>

namespace tegula::runtime::cuda {

Context::Scope::Scope(const Context &context)
    : driver_(context.driver_), isPushed_(driver_.pushContext(context.context_) == 0) {
  driver_.exchangeCaptureMode(&captureMode_);
}

Context::Scope::~Scope() {
  driver_.exchangeCaptureMode(&captureMode_);
  Handle popped = nullptr;
  if (isPushed_)
    driver_.popContext(&popped);
}

Context::~Context() {
  if (stream_) {
    Scope scope(*this);
    driver_.destroyStream(stream_);
  }
  if (context_)
    driver_.releaseContext(device_);
}

Status Context::open(uint32_t index) {
  name_ = concat(format::kCudaArchitecture, ":", index);
  int count = 0;
  TEGULA_TRY(check(driver_.deviceCount(&count), "open"));
  if (std::cmp_greater_equal(index, count))
    return needs(name_, ", but the driver has ", counted(count, "device"));

  index_ = static_cast<int>(index);
  TEGULA_TRY(check(driver_.device(&device_, index_), "open"));
  TEGULA_TRY(check(driver_.retainContext(&context_, device_), "open"));
  Scope scope(*this);
  return check(driver_.createStream(&stream_, 0), "open");
}

std::string Context::model() const {
  std::array<char, 256> model = {};
  driver_.deviceName(model.data(), model.size() - 1, device_);
  return model.data();
}

int Context::attribute(int number) const {
  int value = 0;
  return driver_.deviceAttribute(&value, number, device_) == 0 ? value : 0;
}

Status Context::checkFeature(std::string_view feature) const {
  int capability = 10 * attribute(kComputeCapabilityMajor) + attribute(kComputeCapabilityMinor);
  int needed = INT32_MAX;
  if (feature.starts_with("sm_"))
    std::from_chars(feature.data() + 3, feature.data() + feature.size(), needed);
  // Code for a version that ends in "a" has instructions that no later GPU keeps.
  bool isSpecific = feature.ends_with('a');
  if (isSpecific ? needed != capability : needed > capability)
    return needs(feature, ", and ", name_, " is sm_", capability);
  if (isSpecific && !driver_.encodeTensorMap)
    return needs("NVIDIA's driver for CUDA 12.0 or later");
  return {};
}

Status Context::check(Code code, std::string_view verb) const {
  return code == 0 ? Status() : driver_.check(code, concat("cannot ", verb, " ", name_));
}

Status Context::await(Code code, std::string_view verb) const {
  return check(code == 0 ? driver_.synchronize(stream_) : code, verb);
}

} // namespace tegula::runtime::cuda
