#include "compiler/backend/blob_table.h"

#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "format/preamble.h"

#include <cstring>

using namespace mlir;

namespace tegula {
namespace {

bool areEqual(format::Bytes left, format::Bytes right) {
  return left.size() == right.size() && (left.empty() || left.data() == right.data() ||
                                         std::memcmp(left.data(), right.data(), left.size()) == 0);
}

} // namespace

uint32_t BlobTable::add(ArrayRef<char> bytes) {
  format::Bytes blob = std::as_bytes(std::span(bytes.data(), bytes.size()));
  uint64_t checksum = format::checksumOf(blob);
  for (auto [known, index] : llvm::make_range(byChecksum_.equal_range(checksum)))
    if (areEqual(blobs_[index], blob))
      return index;

  byChecksum_.emplace(checksum, blobs_.size());
  blobs_.push_back(blob);
  return blobs_.size() - 1;
}

uint32_t BlobTable::add(ElementsAttr constant) {
  if (auto found = byConstant_.find(constant); found != byConstant_.end())
    return found->second;

  ConstantBytes bytes(constant);
  ArrayRef<char> data = bytes.data();
  if (bytes.isSplat() || isa<DenseElementsAttr>(constant)) {
    auto type = cast<RankedTensorType>(constant.getType());
    std::vector<char> &copy = copies_.emplace_back(staticSizeBytes(type).value_or(0));
    bytes.copyTo(copy);
    data = copy;
  }
  return byConstant_[constant] = add(data);
}

} // namespace tegula
