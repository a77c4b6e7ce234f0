#include "compiler/backend/spirv/writer.h"

#include "format/gpu_abi.h"

#include <llvm/ADT/STLExtras.h>

#include <cstring>

namespace tegula::spirv {
namespace {

using spv::Op;

/// Version 1.5, which Vulkan 1.2 takes.
constexpr uint32_t kVersion = 0x00010500;

void append(std::vector<uint32_t> &section, Op opcode, Words first, Words rest = {}) {
  section.push_back((1 + first.size() + rest.size()) << spv::WordCountShift | wordOf(opcode));
  llvm::append_range(section, first);
  llvm::append_range(section, rest);
}

/// With a zero at its end.
std::vector<uint32_t> wordsOf(std::string_view text) {
  std::vector<uint32_t> words(text.size() / sizeof(uint32_t) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

} // namespace

Writer::Writer()
    : extendedSet_(newId()),
      capabilities_{spv::Capability::Shader, spv::Capability::PhysicalStorageBufferAddresses,
                    spv::Capability::SignedZeroInfNanPreserve, spv::Capability::RoundingModeRTE} {}

void Writer::decorate(Id target, spv::Decoration decoration, Words literals) {
  append(decorations_, Op::OpDecorate, {target, wordOf(decoration)}, literals);
}

void Writer::decorateMember(Id structure, uint32_t member, spv::Decoration decoration,
                            Words literals) {
  append(decorations_, Op::OpMemberDecorate, {structure, member, wordOf(decoration)}, literals);
}

Id Writer::type(Op opcode, Words operands) {
  std::vector<uint32_t> key{wordOf(opcode)};
  llvm::append_range(key, operands);
  Id &id = declared_[key];
  if (id == 0) {
    id = newId();
    append(declarations_, opcode, id, operands);
  }
  return id;
}

Id Writer::integerType(uint32_t bits) {
  if (bits != 32)
    require(bits == 8    ? spv::Capability::StorageBuffer8BitAccess
            : bits == 16 ? spv::Capability::StorageBuffer16BitAccess
                         : spv::Capability::Int64);
  return type(Op::OpTypeInt, {bits, 0});
}

Id Writer::floatType(uint32_t bits) {
  if (bits != 32)
    require(bits == 16 ? spv::Capability::Float16 : spv::Capability::Float64);
  return type(Op::OpTypeFloat, bits);
}

Id Writer::pointerType(spv::StorageClass storage, Id pointee) {
  return type(Op::OpTypePointer, {wordOf(storage), pointee});
}

Id Writer::readOnlyBlock(Id member) {
  Id &id = readOnlyBlocks_[member];
  if (id == 0) {
    id = newId();
    append(declarations_, Op::OpTypeStruct, id, member);
    decorate(id, spv::Decoration::Block);
    decorateMember(id, 0, spv::Decoration::Offset, 0U);
    decorateMember(id, 0, spv::Decoration::NonWritable, {});
    decorateMember(id, 0, spv::Decoration::Restrict, {});
  }
  return id;
}

Id Writer::constant(Op opcode, Id type, Words operands) {
  std::vector<uint32_t> key{wordOf(opcode), type};
  llvm::append_range(key, operands);
  Id &id = declared_[key];
  if (id == 0) {
    id = newId();
    append(declarations_, opcode, {type, id}, operands);
  }
  return id;
}

Id Writer::constantBits(Id type, uint32_t bits, uint64_t value) {
  llvm::SmallVector<uint32_t, 2> words{static_cast<uint32_t>(value)};
  if (bits == 64)
    words.push_back(value >> 32);
  return constant(Op::OpConstant, type, words);
}

Id Writer::specializable(uint32_t number, uint32_t otherwise) {
  Id word = integerType(32);
  Id id = newId();
  append(declarations_, Op::OpSpecConstant, {word, id, otherwise});
  decorate(id, spv::Decoration::SpecId, number);
  return id;
}

Id Writer::variable(spv::StorageClass storage, Id type) {
  Id pointer = pointerType(storage, type);
  Id id = newId();
  bool isLocal = storage == spv::StorageClass::Function;
  append(isLocal ? locals_ : declarations_, Op::OpVariable, {pointer, id, wordOf(storage)});
  if (!isLocal)
    globals_.push_back(id);
  return id;
}

Id Writer::readBuiltIn(spv::BuiltIn builtIn, Id type) {
  Id input = variable(spv::StorageClass::Input, type);
  decorate(input, spv::Decoration::BuiltIn, wordOf(builtIn));
  return compute(Op::OpLoad, type, input);
}

Id Writer::compute(Op opcode, Id type, Words operands) {
  Id id = newId();
  append(code_, opcode, {type, id}, operands);
  return id;
}

void Writer::emit(Op opcode, Words operands) {
  append(code_, opcode, operands);
}

Id Writer::extended(GLSLstd450 instruction, Id type, Words operands) {
  llvm::SmallVector<uint32_t> all{extendedSet_, wordOf(instruction)};
  llvm::append_range(all, operands);
  return compute(Op::OpExtInst, type, all);
}

std::vector<uint32_t> Writer::finish(std::string_view name, uint32_t workgroupSize) {
  Id nothing = type(Op::OpTypeVoid);
  Id signature = type(Op::OpTypeFunction, nothing);
  Id shader = newId();
  Id start = newId();

  std::vector<uint32_t> words{spv::MagicNumber, kVersion, 0, nextId_, 0};
  for (spv::Capability capability : capabilities_)
    append(words, Op::OpCapability, wordOf(capability));
  for (std::string_view extension : extensions_)
    append(words, Op::OpExtension, wordsOf(extension));
  append(words, Op::OpExtInstImport, extendedSet_, wordsOf("GLSL.std.450"));
  append(words, Op::OpMemoryModel,
         {wordOf(spv::AddressingModel::PhysicalStorageBuffer64),
          wordOf(needs(spv::Capability::VulkanMemoryModel) ? spv::MemoryModel::Vulkan
                                                           : spv::MemoryModel::GLSL450)});

  std::vector<uint32_t> interface = wordsOf(format::kVulkanEntryName);
  llvm::append_range(interface, globals_);
  append(words, Op::OpEntryPoint, {wordOf(spv::ExecutionModel::GLCompute), shader}, interface);
  append(words, Op::OpExecutionMode,
         {shader, wordOf(spv::ExecutionMode::LocalSize), workgroupSize, 1, 1});
  // Without these a driver may assume that there are no NaNs, no infinities and only one zero, and
  // may round towards zero. The runtime drops the second for a device that lacks it.
  for (uint32_t bits : {16, 32, 64})
    if (bits == 32 || needs(bits == 16 ? spv::Capability::Float16 : spv::Capability::Float64))
      for (auto mode :
           {spv::ExecutionMode::SignedZeroInfNanPreserve, spv::ExecutionMode::RoundingModeRTE})
        append(words, Op::OpExecutionMode, {shader, wordOf(mode), bits});

  append(words, Op::OpName, shader, wordsOf(name));
  llvm::append_range(words, decorations_);
  llvm::append_range(words, declarations_);
  append(words, Op::OpFunction,
         {nothing, shader, wordOf(spv::FunctionControlMask::MaskNone), signature});
  append(words, Op::OpLabel, start);
  llvm::append_range(words, locals_);
  llvm::append_range(words, code_);
  append(words, Op::OpReturn, {});
  append(words, Op::OpFunctionEnd, {});
  return words;
}

} // namespace tegula::spirv
