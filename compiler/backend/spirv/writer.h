// Writes a SPIR-V module with one compute shader.
//
// The format wants its sections in a fixed order, and each type declared once. So the writer keeps
// the sections apart until the end, and declares types and constants when they are first asked for.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>
#include <map>
#include <set>
#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.hpp11>
#include <string_view>
#include <vector>

namespace tegula::spirv {

using Id = uint32_t;
using Ids = llvm::SmallVector<Id>;
using Words = llvm::ArrayRef<uint32_t>;

/// An enumerator as an operand.
template <typename Enum>
constexpr uint32_t wordOf(Enum value) {
  return static_cast<uint32_t>(value);
}

class Writer {
public:
  Writer();

  Id newId() { return nextId_++; }
  void require(spv::Capability capability) { capabilities_.insert(capability); }
  bool needs(spv::Capability capability) const { return capabilities_.contains(capability); }
  /// `name` must outlive the writer.
  void extend(std::string_view name) { extensions_.insert(name); }
  void decorate(Id target, spv::Decoration decoration, Words literals = {});
  void decorateMember(Id structure, uint32_t member, spv::Decoration decoration, Words literals);

  Id type(spv::Op opcode, Words operands = {});
  Id boolType() { return type(spv::Op::OpTypeBool); }
  /// Unsigned. Instructions say for themselves how they read the sign.
  Id integerType(uint32_t bits);
  Id floatType(uint32_t bits);
  Id pointerType(spv::StorageClass storage, Id pointee);
  /// A structure with one member, which nothing writes.
  Id readOnlyBlock(Id member);

  Id constant(spv::Op opcode, Id type, Words operands = {});
  /// Of a type of 32 or 64 bits.
  Id constantBits(Id type, uint32_t bits, uint64_t value);
  Id integer(uint32_t bits, uint64_t value) { return constantBits(integerType(bits), bits, value); }
  /// A new integer of 32 bits, which a runtime can set by its number.
  Id specializable(uint32_t number, uint32_t otherwise);

  /// Gives a pointer to it.
  Id variable(spv::StorageClass storage, Id type);
  Id readBuiltIn(spv::BuiltIn builtIn, Id type);

  /// Adds an instruction to the shader's code, with a result or without.
  Id compute(spv::Op opcode, Id type, Words operands);
  void emit(spv::Op opcode, Words operands = {});
  /// An instruction of the GLSL.std.450 set.
  Id extended(GLSLstd450 instruction, Id type, Words operands);

  /// Debuggers and profilers show `name`.
  std::vector<uint32_t> finish(std::string_view name, uint32_t workgroupSize);

private:
  Id nextId_ = 1;
  Id extendedSet_;
  std::set<spv::Capability> capabilities_;
  std::set<std::string_view> extensions_;
  std::map<Id, Id> readOnlyBlocks_;
  /// By the opcode and the operands.
  std::map<std::vector<uint32_t>, Id> declared_;
  std::vector<Id> globals_;

  std::vector<uint32_t> decorations_;
  std::vector<uint32_t> declarations_;
  std::vector<uint32_t> locals_;
  std::vector<uint32_t> code_;
};

} // namespace tegula::spirv
