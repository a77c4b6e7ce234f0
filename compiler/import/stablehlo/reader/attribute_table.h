// What the readers know about StableHLO's own attributes and types.
//
// None of them exists in memory. A case of an enumeration is read as a StringAttr, and a structure
// as a DictionaryAttr of its fields, in which an absent field has its default value.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <mlir/IR/BuiltinTypes.h>

#include <cstdint>

namespace tegula::stablehlo {

enum class FieldKind : uint8_t {
  Integer,
  OptionalInteger,
  List,
  Boolean,
  Float,
  Type,
  Attribute,
  OptionalStructure,
};

struct FieldSpec {
  llvm::StringRef name;
  FieldKind kind;
  llvm::StringRef kindName; ///< For a structure, its mnemonic.
};

/// The fields of a structure, in the order of its bytecode. None for an unknown mnemonic.
llvm::SmallVector<FieldSpec> structureFields(llvm::StringRef mnemonic);

/// The cases of an enumeration, by value. None for an unknown mnemonic.
llvm::SmallVector<llvm::StringRef> enumerationCases(llvm::StringRef mnemonic);

/// What a token is read as: an empty tensor, as in JAX's own calling convention.
mlir::RankedTensorType tokenType(mlir::MLIRContext *context);

/// What a future is read as: its value, or a tuple of several.
mlir::Type futureType(mlir::MLIRContext *context, mlir::TypeRange values);

} // namespace tegula::stablehlo
