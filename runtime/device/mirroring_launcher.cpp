#include "runtime/device/mirroring_launcher.h"

#include <cstring>

namespace tegula::runtime {
namespace {

constexpr size_t kMarginBytes = size_t{16} << 10;
constexpr std::byte kMark{0x7b};

std::span<std::byte> bufferAt(const Launch &launch, size_t argument) {
  return {reinterpret_cast<std::byte *>(launch.arguments[argument]), launch.sizes[argument]};
}

} // namespace

Status MirroringLauncher::launch(const Launch &launch) {
  std::vector<uint64_t> arguments(launch.arguments.begin(), launch.arguments.end());
  mirrors_.resize(std::max(mirrors_.size(), arguments.size()));
  auto mirrorAt = [&](size_t argument) {
    return mirrors_[argument].bytes().first(launch.sizes[argument] + 2 * kMarginBytes);
  };

  for (size_t argument = 0; argument < arguments.size(); ++argument) {
    if (launch.sizes[argument] == Launch::kScalar)
      continue;
    TEGULA_TRY(
        mirrors_[argument].reserve(launch.sizes[argument] + 2 * kMarginBytes, device_.heap()));
    TEGULA_TRY(copyIn(mirrorAt(argument), bufferAt(launch, argument)));
    arguments[argument] = reinterpret_cast<uintptr_t>(mirrors_[argument].data() + kMarginBytes);
  }

  Launch mirrored = launch;
  mirrored.arguments = arguments;
  TEGULA_TRY(device_.launch(mirrored));
  TEGULA_TRY(device_.finish());

  for (size_t argument = 0; argument < arguments.size(); ++argument)
    if (launch.sizes[argument] != Launch::kScalar)
      TEGULA_TRY(
          copyOut(mirrorAt(argument), bufferAt(launch, argument)).at(concat("operand ", argument)));
  return {};
}

Status MirroringLauncher::copyIn(std::span<std::byte> mirror, Bytes buffer) {
  TEGULA_TRY(device_.gpu().upload(mirror.subspan(kMarginBytes, buffer.size()), buffer));
  TEGULA_TRY(device_.fill(mirror.first(kMarginBytes), {&kMark, 1}));
  return device_.fill(mirror.last(kMarginBytes), {&kMark, 1});
}

/// What has not changed is not written, since it may be read-only.
Status MirroringLauncher::copyOut(Bytes mirror, std::span<std::byte> buffer) {
  TEGULA_TRY(received_.reserve(mirror.size()));
  std::span<std::byte> received = received_.bytes().first(mirror.size());
  TEGULA_TRY(device_.read(received, mirror));

  for (Bytes margin : {received.first(kMarginBytes), received.last(kMarginBytes)})
    if (auto stray = std::ranges::find_if(margin, [](std::byte byte) { return byte != kMark; });
        stray != margin.end())
      return internalError("it stores out of bounds, to byte ",
                           &*stray - (received.data() + kMarginBytes), " of ", buffer.size());

  Bytes content = received.subspan(kMarginBytes, buffer.size());
  if (!buffer.empty() && std::memcmp(buffer.data(), content.data(), buffer.size()) != 0)
    std::ranges::copy(content, buffer.begin());
  return {};
}

} // namespace tegula::runtime
