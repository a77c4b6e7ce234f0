// What MLIR's bytecode reader needs from a dialect: its attributes and types, and the properties of
// its ops.
//
// An attribute or type is a number that says which one it is, then its fields. Properties are an
// op's attributes in the order of their names, with nothing to say which is which. In plain
// StableHLO that layout changes whenever an op gains an attribute. VHLO (vhlo.h) never changes it.
#pragma once

#include <llvm/ADT/StringSet.h>
#include <mlir/Bytecode/BytecodeImplementation.h>
#include <mlir/IR/OperationSupport.h>

#include <memory>

namespace tegula::stablehlo {

std::unique_ptr<mlir::DialectInterface> makeStablehloBytecode(mlir::Dialect *dialect);
std::unique_ptr<mlir::DialectInterface> makeChloBytecode(mlir::Dialect *dialect);
std::unique_ptr<mlir::DialectInterface> makeShardingBytecode(mlir::Dialect *dialect);
std::unique_ptr<mlir::DialectInterface> makeVhloBytecode(mlir::Dialect *dialect);

mlir::LogicalResult readPlainProperties(mlir::DialectBytecodeReader &reader,
                                        mlir::OperationState &state);

/// Calls `read` until it succeeds. Each time that it fails on the properties of an op that has been
/// revised, the next call takes that op one revision earlier. Only the last errors are reported.
mlir::LogicalResult readInAnyLayout(mlir::MLIRContext &context,
                                    llvm::function_ref<mlir::LogicalResult()> read);

/// The parts that the dialects share. Each returns null on failure.
mlir::Attribute readEnumeration(mlir::DialectBytecodeReader &reader, llvm::StringRef mnemonic);
mlir::Attribute readStructure(mlir::DialectBytecodeReader &reader, llvm::StringRef mnemonic);

/// A count, then the items. MLIR's own `readList` reserves memory for whatever count it is told.
template <typename Item, typename Reader>
mlir::LogicalResult readList(mlir::DialectBytecodeReader &reader,
                             llvm::SmallVectorImpl<Item> &items, Reader readItem) {
  uint64_t count = 0;
  mlir::LogicalResult result = reader.readVarInt(count);
  for (uint64_t index = 0; index < count && mlir::succeeded(result); ++index)
    result = readItem(items.emplace_back());
  return result;
}

mlir::LogicalResult readIntegers(mlir::DialectBytecodeReader &reader,
                                 llvm::SmallVectorImpl<int64_t> &integers);
mlir::LogicalResult readTypes(mlir::DialectBytecodeReader &reader,
                              llvm::SmallVectorImpl<mlir::Type> &types);

/// Reads the rest of an attribute that is about a mesh, as a StringAttr. Skips any other.
mlir::Attribute readMeshAttribute(mlir::DialectBytecodeReader &reader, llvm::StringRef dialect,
                                  uint64_t code);

/// Skips the rest of an attribute that Tegula has no use for, and gives a UnitAttr in its place.
mlir::Attribute skipAttribute(mlir::DialectBytecodeReader &reader);

} // namespace tegula::stablehlo
