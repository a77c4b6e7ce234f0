#include "runtime/api/transfers.h"

#include "format/gpu_abi.h"
#include "format/preamble.h"
#include "runtime/device/gpu_launcher.h"
#include "runtime/vm/budget.h"

namespace tegula::runtime {

Transfers::Transfers(const Module &module, const format::VariantT &variant, GpuLauncher &launcher,
                     Interpreter &interpreter)
    : module_(module), variant_(variant), launcher_(launcher), interpreter_(interpreter),
      frame_(module, hostAllocator_), deviceAllocator_(launcher.heap()) {
  auto place = [](void *self, size_t result, size_t sizeBytes) {
    return static_cast<Transfers *>(self)->placeResult(result, sizeBytes);
  };
  interpreter.setResultAllocator({place, this});
}

void Transfers::setResultAllocator(ResultAllocator allocator) {
  resultAllocator_ = allocator;
  frame_.setResultAllocator(allocator);
}

Result<std::span<const TensorView>> Transfers::call(size_t function,
                                                    std::span<const TensorView> arguments,
                                                    std::span<const Destination> destinations) {
  if (function >= module_.signatures().size())
    return interpreter_.call(function, arguments);
  const Signature &signature = module_.signatures()[function];
  destinations_.assign(destinations.begin(), destinations.end());
  if (destinations.empty())
    destinations_.resize(signature.results.size());
  TEGULA_TRY(frame_.begin(signature, arguments, destinations_));
  TEGULA_TRY(launcher_.gpu().checkProcess());

  bool isFrugal = hasBudget(*variant_.programs[function]);
  deviceAllocator_.setFrugal(isFrugal);
  launcher_.setFrugal(isFrugal);
  Status status = callOnDevice(function, arguments);
  // Also after a failure, since an upload may still be reading the caller's memory.
  Status finished = launcher_.finish();

  // Given back in this order, each serves the same tensor in the next call.
  launcher_.forgetOriginals();
  while (!standIns_.empty())
    standIns_.pop_back();
  TEGULA_TRY(std::exchange(placingFailure_, {}));
  TEGULA_TRY(status);
  TEGULA_TRY(finished);
  return frame_.finish();
}

Status Transfers::callOnDevice(size_t function, std::span<const TensorView> arguments) {
  const Signature &signature = module_.signatures()[function];
  std::vector<Destination> destinations(destinations_.size());
  for (size_t result = 0; result < destinations.size(); ++result)
    if (destinations_[result].data() && suitsKernels(destinations_[result].data()))
      destinations[result] = destinations_[result];

  donated_.assign(destinations.size(), {});
  std::vector<TensorView> onDevice(arguments.begin(), arguments.end());
  for (size_t index = 0; index < arguments.size(); ++index) {
    Bytes given = frame_.argumentBytes(index);
    if (given.empty() || suitsKernels(given.data()))
      continue;
    TEGULA_ASSIGN(std::span<std::byte> standIn,
                  makeStandIn(given.size()).at(concat("argument ", index)));
    bool isOnHost = !launcher_.gpu().holds(given.data());
    TEGULA_TRY(isOnHost ? launcher_.startWrite(standIn, given) : launcher_.copy(standIn, given));
    onDevice[index].data = standIn.data();

    auto taker = std::ranges::find(signature.results, std::optional(index), &Parameter::donor);
    if (taker != signature.results.end())
      donated_[taker - signature.results.begin()] = standIn;
    else if (isOnHost)
      launcher_.noteOriginal(standIn, given);
  }

  TEGULA_ASSIGN(auto results, interpreter_.call(function, onDevice, destinations));
  return deliver(signature, results);
}

bool Transfers::suitsKernels(const void *address) const {
  return isAligned(address, format::kGpuBufferAlignment) && launcher_.gpu().holds(address);
}

Result<std::span<std::byte>> Transfers::makeStandIn(size_t sizeBytes) {
  TEGULA_ASSIGN(Storage storage, deviceAllocator_.allocate(sizeBytes));
  return standIns_.emplace_back(std::move(storage)).bytes().first(sizeBytes);
}

void *Transfers::placeResult(size_t result, size_t sizeBytes) {
  if (!destinations_[result].data() && resultAllocator_.allocate) {
    void *given = resultAllocator_.allocate(resultAllocator_.context, result, sizeBytes);
    destinations_[result] = {static_cast<std::byte *>(given), given ? sizeBytes : 0};
    if (!given || suitsKernels(given))
      return given;
  }
  if (sizeBytes != 0 && donated_[result].size() == sizeBytes)
    return donated_[result].data();

  Result<std::span<std::byte>> standIn = makeStandIn(sizeBytes).at(concat("result ", result));
  placingFailure_ = standIn.status();
  return standIn.ok() ? standIn->data() : nullptr;
}

Status Transfers::deliver(const Signature &signature, std::span<const TensorView> results) {
  for (size_t index = 0; index < results.size(); ++index) {
    std::vector<int64_t> dynamicSizes;
    for (size_t dimension = 0; dimension < results[index].shape.size(); ++dimension)
      if (signature.results[index].type.shape[dimension] == format::kDynamicSize)
        dynamicSizes.push_back(results[index].shape[dimension]);

    TEGULA_ASSIGN(std::span<std::byte> wanted, frame_.placeResult(index, dynamicSizes));
    Bytes made = results[index].bytes();
    TEGULA_TRY(launcher_.gpu().holds(wanted.data()) ? launcher_.copy(wanted, made)
                                                    : launcher_.read(wanted, made));
  }
  return {};
}

} // namespace tegula::runtime
