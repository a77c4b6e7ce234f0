// Reading attributes that nothing has verified.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <mlir/IR/BuiltinAttributes.h>

#include <optional>

namespace tegula::stablehlo {

using namespace building;

/// The attributes of an op, or the fields of one of them. One that has the wrong type, or that is
/// absent and has no fallback, is an error of the builder's and reads as zero or as empty.
class Attributes {
public:
  Attributes(GraphBuilder &builder, mlir::DictionaryAttr entries)
      : builder_(&builder), entries_(entries) {}

  /// Null if absent.
  mlir::Attribute get(llvm::StringRef name) const;
  int64_t integer(llvm::StringRef name, std::optional<int64_t> fallback = std::nullopt) const;
  double number(llvm::StringRef name) const;
  bool flag(llvm::StringRef name, bool fallback = false) const;
  /// Empty if absent, like the next two.
  llvm::StringRef string(llvm::StringRef name) const;
  Dimensions integers(llvm::StringRef name) const;
  Attributes fields(llvm::StringRef name) const;

  /// Exactly `count` integers. With a fallback the list may be absent or empty.
  Sizes indices(llvm::StringRef name, int64_t count,
                std::optional<int64_t> fallback = std::nullopt) const;
  /// One dimension, or a list of distinct ones, of a tensor of the given rank.
  int64_t dimension(llvm::StringRef name, int64_t rank) const;
  Dimensions dimensions(llvm::StringRef name, int64_t rank) const;

private:
  GraphBuilder *builder_;
  mlir::DictionaryAttr entries_;
};

} // namespace tegula::stablehlo
