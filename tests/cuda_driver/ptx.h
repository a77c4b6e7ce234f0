// A PTX kernel, read from its text. Only the instructions that the
// emulator runs are known; any other is an error.
//
// Every operand becomes a *slot* of 64 bits in each lane: registers, numbers and special registers
// alike. An instruction reads as many bits of a slot as its type has.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::emulator {

/// A kernel that is not valid, or that does what a GPU would not forgive.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// clang-format off
enum class Opcode : uint8_t {
  Abs, Add, AddWithCarry, And, Bfe, Bfi, Brev, Clz, CopySign, Cvt, Div, Ex2, Fma, Mad, Max, Min,
  Mov, Mul, Neg, Not, Or, Popc, Prmt, Rcp, Rem, Selp, Setp, Shf, Shl, Shr, Sqrt, Sub,
  SubWithBorrow, Szext, Xor, Dp2a, Dp4a,
  Load, Store, CopyAsync, CommitCopies, AwaitCopies,
  InitGate, EndGate, Arrive, AwaitPhase, CopyBox, FenceProxy,
  Branch, Return,
  // All lanes of a warp do these together.
  Barrier, Shuffle, LoadMatrices, Mma, WarpBarrier,
  // And all warps of a warpgroup these, which need sm_90a.
  SetRegisters, FenceProducts, StartProduct, CommitProducts, AwaitProducts,
};
// clang-format on

struct Type {
  enum class Kind : uint8_t {
    Bits,
    Unsigned,
    Signed,
    Float,
    BFloat,
    Tf32,
    HalfPair,
    BFloatPair,
    Predicate
  };
  Kind kind = Kind::Bits;
  unsigned bits = 0;

  [[nodiscard]] bool isSigned() const { return kind == Kind::Signed; }
  [[nodiscard]] bool isFloat() const { return kind == Kind::Float; }
};

using Slot = uint32_t;

/// The first slots. That of the sink takes what is thrown away.
enum : Slot {
  kAlwaysSlot,
  kSinkSlot,
  kCarrySlot,
  kThreadSlot,
  kBlockSlot,
  kBlocksSlot,
  kFirstFreeSlot
};

struct Instruction {
  Opcode opcode = Opcode::Mov;
  /// In the order of the text.
  std::vector<Type> types;
  /// Those of its dotted parts that are no types.
  std::vector<std::string> modifiers;
  /// The first operand, unless the instruction has no result. A vector has several slots.
  std::vector<Slot> results;
  std::vector<Slot> sources;
  /// Of each source that is an address, in order.
  std::vector<int64_t> offsets;

  Slot guard = kAlwaysSlot;
  bool isGuardNegated = false;
  size_t target = 0;
  std::string text;

  [[nodiscard]] bool has(std::string_view modifier) const {
    for (const std::string &own : modifiers)
      if (own == modifier)
        return true;
    return false;
  }
};

struct Kernel {
  std::string name;
  /// The version of `.target`, such as 80.
  int architecture = 0;
  /// Whether it is for that version alone, as sm_90a is.
  bool isSpecific = false;
  /// Zero if the kernel does not say.
  unsigned requiredThreads = 0;
  int64_t mostRegisters = 0;
  /// Where each parameter starts and ends.
  std::vector<std::pair<uint64_t, uint64_t>> parameters;
  /// Where each shared array starts and ends.
  std::vector<std::pair<uint64_t, uint64_t>> sharedArrays;
  /// Where the dynamic shared memory starts, if there is any. A launch says how long it is.
  std::optional<uint64_t> dynamicShared;
  /// The most that a launch may ask for, until `cuFuncSetAttribute` raises it.
  uint64_t mostDynamicSharedBytes = uint64_t{48} << 10;
  std::vector<Instruction> code;

  Slot slotCount = kFirstFreeSlot;
  std::map<uint64_t, Slot> constants;

  [[nodiscard]] bool has(Opcode opcode) const {
    for (const Instruction &instruction : code)
      if (instruction.opcode == opcode)
        return true;
    return false;
  }
};

/// `text` is a module with one entry.
Kernel readPtx(std::string_view text);

/// Lays out the parameters of a launch, given the address of each.
std::vector<uint64_t> copyParameters(const Kernel &kernel, void *const *values);

} // namespace tegula::emulator
