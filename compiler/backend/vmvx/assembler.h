// Writes one kernel in the bytecode of format/vmvx.h.
//
// Registers are handed out freely, and get their places in the frame only at the end, when it is
// known where each is live. Those that are never live together share a place, which keeps the frame
// of a long kernel within the level 1 cache.
#pragma once

#include "format/vmvx.h"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringMap.h>

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace tegula::vmvx {

using format::vmvx::Opcode;
using LaneType = format::vmvx::Type;

/// Some lanes of a register, seen as one type.
struct Register {
  uint32_t number = 0;
  uint32_t offsetBytes = 0;
  LaneType type = LaneType::I8;
  uint32_t lanes = 1;

  uint32_t laneBytes() const { return sizeBytesOf(type); }
  uint32_t sizeBytes() const { return lanes * laneBytes(); }
  /// The same bytes.
  Register as(LaneType other) const {
    return {number, offsetBytes, other, sizeBytes() / sizeBytesOf(other)};
  }
  Register asIntegers() const;
  Register slice(uint32_t first, uint32_t count = 1) const {
    return {number, offsetBytes + first * laneBytes(), type, count};
  }
  bool operator==(const Register &) const = default;
};

struct Label {
  uint32_t number;
};

class Assembler {
public:
  explicit Assembler(uint32_t argumentCount);

  /// The low bytes of an argument. The three after the launch's own count too.
  Register argument(uint32_t index, LaneType type) const;
  Register newRegister(LaneType type, uint32_t lanes);
  Register newRegisterLike(Register model) { return newRegister(model.type, model.lanes); }

  /// Constants are shared, so no instruction may set one. Each is given as the bits of its lanes.
  Register constant(LaneType type, llvm::ArrayRef<uint64_t> lanes);
  /// It may be set by an instruction right here, so ask again for each use.
  Register splat(Register model, uint64_t bits);
  Register int64(int64_t value) { return constant(LaneType::I64, static_cast<uint64_t>(value)); }

  /// The instruction has the type and the lanes of `model`.
  void emit(Opcode opcode, Register model, llvm::ArrayRef<Register> operands);
  /// Emits an opcode that works lane by lane, and gives the new register that it sets.
  Register apply(Opcode opcode, llvm::ArrayRef<Register> inputs);
  Register convert(Register input, LaneType type, bool isSigned);
  Register broadcast(Register scalar, uint32_t lanes);
  void move(Register destination, Register source);

  Label newLabel();
  /// Makes `label` mean the next instruction.
  void place(Label label);
  void jump(Label target);
  void branch(Register flag, Label ifSet, Label otherwise);

  /// The bytes of the kernel, unless its frame would be too large.
  std::optional<std::string> finish();

private:
  struct Instruction {
    format::vmvx::Head head;
    llvm::SmallVector<Register, 4> operands;
    llvm::SmallVector<Label, 2> targets = {};
  };

  struct Storage {
    uint32_t sizeBytes = 0;
    /// In the frame. Arguments and constants have theirs from the start.
    std::optional<uint32_t> place = std::nullopt;
    /// The instructions between which it is live.
    size_t first = SIZE_MAX;
    size_t last = 0;
  };

  void findLiveRanges();
  uint64_t placeRegisters();
  std::vector<uint32_t> encode() const;

  format::vmvx::KernelHeader header_;
  std::vector<Storage> storages_;
  std::string constantBytes_;
  llvm::StringMap<uint32_t> constants_;
  /// Splats are made once, ahead of all other code.
  std::vector<Instruction> prologue_;
  std::map<std::tuple<uint32_t, LaneType, uint32_t>, Register> splats_;
  uint64_t splatBytes_ = 0;
  std::vector<Instruction> code_;
  std::vector<size_t> labels_;
};

} // namespace tegula::vmvx
