#include "format/serialize.h"

#include "format/gpu_abi.h"
#include "format/preamble.h"

#include <algorithm>
#include <cstring>

namespace tegula::format {
namespace {

/// A large blob starts on a page of its own, even where pages are 64 KiB as on some Arm systems, so
/// that it can be mapped or dropped alone. A small one is not worth the padding.
constexpr uint64_t kPageAlignment = uint64_t{64} << 10;
constexpr uint64_t kLargeBlobBytes = uint64_t{1} << 20;

constexpr std::array<std::byte, kPageAlignment> kPadding = {};

uint64_t alignmentOf(Bytes blob) {
  return blob.size() >= kLargeBlobBytes ? kPageAlignment : kBlobAlignment;
}

uint64_t roundUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

uint32_t lowestVersionFor(const ModuleT &module) {
  auto isNew = [](const auto &variant) {
    return !variant->host_calls.empty() || isGpuArchitecture(variant->architecture);
  };
  return module.process_count > 1 || std::ranges::any_of(module.variants, isNew) ? 2 : 1;
}

} // namespace

SerializedModule::SerializedModule(ModuleT module, std::span<const Bytes> blobs) {
  uint64_t dataBytes = 0;
  uint64_t dataAlignment = kBlobAlignment;
  module.blobs.clear();
  for (Bytes bytes : blobs) {
    BlobT &blob = *module.blobs.emplace_back(std::make_unique<BlobT>());
    blob.offset = roundUp(dataBytes, alignmentOf(bytes));
    blob.size_bytes = bytes.size();
    blob.checksum = checksumOf(bytes);

    data_.emplace_back(kPadding.data(), blob.offset - dataBytes);
    data_.push_back(bytes);
    dataBytes = blob.offset + bytes.size();
    dataAlignment = std::max(dataAlignment, alignmentOf(bytes));
  }

  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Module::Pack(builder, &module));
  Bytes metadata = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));

  Preamble preamble;
  preamble.formatVersion = lowestVersionFor(module);
  preamble.metadataBytes = metadata.size();
  preamble.metadataChecksum = checksumOf(metadata);
  preamble.dataOffset = roundUp(sizeof(Preamble) + metadata.size(), dataAlignment);
  preamble.fileBytes = preamble.dataOffset + dataBytes;
  preamble.checksum = checksumOf(preamble);

  header_.resize(preamble.dataOffset);
  std::memcpy(header_.data(), &preamble, sizeof(Preamble));
  std::ranges::copy(metadata, header_.begin() + sizeof(Preamble));
}

std::vector<Bytes> SerializedModule::pieces() const {
  std::vector<Bytes> pieces = {header_};
  pieces.insert(pieces.end(), data_.begin(), data_.end());
  return pieces;
}

std::vector<std::byte> SerializedModule::join() const {
  std::vector<std::byte> file;
  for (Bytes piece : pieces())
    file.insert(file.end(), piece.begin(), piece.end());
  return file;
}

} // namespace tegula::format
