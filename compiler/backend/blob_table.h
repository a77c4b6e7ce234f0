// The blobs of a module: code, weights and initial state, each distinct run of bytes once.
#pragma once

#include "format/serialize.h"

#include <llvm/ADT/DenseMap.h>
#include <mlir/IR/BuiltinAttributes.h>

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

namespace tegula {

class BlobTable {
public:
  /// The number of the blob with this content. `bytes` must outlive the table.
  uint32_t add(llvm::ArrayRef<char> bytes);

  /// The same for all elements of a constant. Only splats and small constants are copied.
  uint32_t add(mlir::ElementsAttr constant);

  const std::vector<format::Bytes> &blobs() const { return blobs_; }

private:
  std::vector<format::Bytes> blobs_;
  std::multimap<uint64_t, uint32_t> byChecksum_;
  llvm::DenseMap<mlir::Attribute, uint32_t> byConstant_;
  std::deque<std::vector<char>> copies_;
};

} // namespace tegula
