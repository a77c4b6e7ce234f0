// What the readers know about each op of StableHLO, chlo and the sharding dialect, sdy.
//
// These dialects have no C++ class for each op. One table says how many operands, results and
// regions an op has, and which attributes. The text parser, the bytecode readers and the verifier
// all work from it, so a new op is a new row.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <string>

namespace tegula::stablehlo {

/// The builtin attribute that an attribute is decoded to.
enum class AttributeKind : uint8_t {
  Any,
  Integer,   ///< IntegerAttr
  Boolean,   ///< BoolAttr
  Unit,      ///< UnitAttr, or absent
  List,      ///< DenseI64ArrayAttr
  Flags,     ///< DenseBoolArrayAttr
  Tensor,    ///< ElementsAttr
  String,    ///< StringAttr, which also stands for a case of an enumeration
  Symbol,    ///< FlatSymbolRefAttr
  Symbols,   ///< ArrayAttr of FlatSymbolRefAttr
  Array,     ///< ArrayAttr, or absent when empty
  Structure, ///< DictionaryAttr, see attribute_table.h
};

struct AttributeSpec {
  llvm::StringRef name;
  AttributeKind kind = AttributeKind::Any;
  llvm::StringRef kindName; ///< For a structure, its mnemonic.
  llvm::StringRef keyword;  ///< What the op's custom syntax calls it, as in `dims = [0, 1]`.
  bool isOptional = false;
  /// Which of the op's changes added it, or 0. Plain bytecode from before has no slot for it.
  unsigned revision = 0;
};

struct Arity {
  unsigned least = 0;
  bool isVariadic = false;

  bool allows(unsigned count) const { return count == least || (isVariadic && count > least); }
};

struct OpSpec {
  std::string name; ///< With its dialect.
  Arity operands;
  Arity results;
  Arity regions;
  llvm::SmallVector<AttributeSpec, 0> attributes; ///< Sorted by name, as bytecode has them.

  const AttributeSpec *findAttribute(llvm::StringRef attributeName) const;
};

llvm::ArrayRef<OpSpec> opSpecs();

/// Null for an op that the table lacks.
const OpSpec *findOpSpec(llvm::StringRef name);

} // namespace tegula::stablehlo
