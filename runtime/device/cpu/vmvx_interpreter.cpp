#include "runtime/device/cpu/vmvx_interpreter.h"

#include "format/kernel_abi.h"
#include "runtime/device/cpu/vmvx_arithmetic.h"
#include "runtime/device/cpu/vmvx_matmul.h"

#include <cstring>
#include <tuple>
#include <utility>

namespace tegula::runtime {
namespace {

using namespace format::vmvx;

/// Indexed by `Type`.
using LaneTypes = std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, float, double>;

/// Elements at any address. A register is read as more than one type, so they go by `memcpy`.
template <typename T>
struct Lanes {
  std::byte *bytes;

  T operator[](ptrdiff_t lane) const {
    T value;
    std::memcpy(&value, from(lane).bytes, sizeof(T));
    return value;
  }
  void set(ptrdiff_t lane, T value) const { std::memcpy(from(lane).bytes, &value, sizeof(T)); }
  [[nodiscard]] Lanes from(ptrdiff_t lane) const { return {bytes + lane * ptrdiff_t{sizeof(T)}}; }
};

/// The instruction that is running, and its frame.
struct Operands {
  const uint32_t *words;
  std::byte *frame;

  [[nodiscard]] ptrdiff_t laneCount() const { return std::bit_cast<Head>(*words).lanes; }
  [[nodiscard]] uint32_t number(size_t index) const { return words[1 + index]; }
  template <typename T>
  [[nodiscard]] Lanes<T> lanes(size_t index) const {
    return {frame + number(index)};
  }
  [[nodiscard]] int64_t int64(size_t index) const { return lanes<int64_t>(index)[0]; }
  [[nodiscard]] std::byte *address(size_t index) const { return lanes<std::byte *>(index)[0]; }
  [[nodiscard]] const uint32_t *target(size_t index) const {
    return words + static_cast<int32_t>(number(index));
  }
};

/// Sets each lane of the first operand to `function` of that lane of the `sources`.
template <typename T, typename... Sources>
[[gnu::always_inline]] inline void mapLanes(Operands operands, auto function,
                                            Lanes<Sources>... sources) {
  Lanes<T> result = operands.lanes<T>(0);
  ptrdiff_t count = operands.laneCount();
  // Registers are the same or apart, which spares a check for overlap.
#pragma clang loop vectorize(assume_safety)
  for (ptrdiff_t lane = 0; lane < count; ++lane)
    result.set(lane, function(sources[lane]...));
}

template <typename T>
void copyLanes(Lanes<T> to, Lanes<T> from, ptrdiff_t count) {
  if (count == 1)
    to.set(0, from[0]);
  else
    std::memmove(to.bytes, from.bytes, count * sizeof(T));
}

/// Nearly every mask is the tail of a loop, whose lanes are on up to a point. So it goes by runs.
template <typename T>
void copyMasked(Lanes<T> to, Lanes<T> from, Lanes<uint8_t> flags, ptrdiff_t count) {
  auto find = [&](ptrdiff_t first, int flag) {
    auto *found = static_cast<std::byte *>(std::memchr(flags.bytes + first, flag, count - first));
    return found ? found - flags.bytes : count;
  };
  for (ptrdiff_t first = find(0, 1); first < count;) {
    ptrdiff_t end = find(first, 0);
    copyLanes(to.from(first), from.from(first), end - first);
    first = find(end, 1);
  }
}

template <Opcode opcode, typename T>
void access(Operands operands) {
  using enum Opcode;
  Lanes<T> values = operands.lanes<T>(0);
  Lanes<T> memory{operands.address(1)};
  ptrdiff_t count = operands.laneCount();

  if constexpr (opcode == Load) {
    copyLanes(values, memory.from(operands.int64(2)), count);
  } else if constexpr (opcode == Store) {
    copyLanes(memory.from(operands.int64(2)), values, count);
  } else if constexpr (opcode == LoadMasked) {
    std::memset(values.bytes, 0, count * sizeof(T));
    copyMasked(values, memory.from(operands.int64(2)), operands.lanes<uint8_t>(3), count);
  } else if constexpr (opcode == StoreMasked) {
    copyMasked(memory.from(operands.int64(2)), values, operands.lanes<uint8_t>(3), count);
  } else {
    Lanes<int64_t> offsets = operands.lanes<int64_t>(2);
    Lanes<uint8_t> flags = operands.lanes<uint8_t>(3);
    for (ptrdiff_t lane = 0; lane < count; ++lane) {
      if (opcode == Gather)
        values.set(lane, flags[lane] ? memory[offsets[lane]] : 0);
      else if (flags[lane])
        memory.set(offsets[lane], values[lane]);
    }
  }
}

template <Opcode opcode, typename T>
void rearrange(Operands operands) {
  Lanes<T> source = operands.lanes<T>(1);
  if constexpr (opcode == Opcode::Move) {
    copyLanes(operands.lanes<T>(0), source, operands.laneCount());
  } else if constexpr (opcode == Opcode::Broadcast) {
    mapLanes<T>(operands, [value = source[0]] { return value; });
  } else if constexpr (opcode == Opcode::Select) {
    mapLanes<T>(
        operands, [](uint8_t flag, T first, T second) { return flag ? first : second; },
        operands.lanes<uint8_t>(1), operands.lanes<T>(2), operands.lanes<T>(3));
  } else {
    Lanes<T> result = operands.lanes<T>(0);
    Lanes<uint16_t> picks = operands.lanes<uint16_t>(2);
    for (ptrdiff_t lane = 0, count = operands.laneCount(); lane < count; ++lane)
      result.set(lane, source[std::min<ptrdiff_t>(picks[lane], count - 1)]);
  }
}

template <Opcode opcode, typename T>
using WithSignOf =
    std::conditional_t<opcode == Opcode::ConvertSigned, decltype(lane::asSigned(T{})), T>;

template <Opcode opcode, typename T, size_t source = 0>
void convert(Operands operands) {
  if constexpr (source + 1 < std::tuple_size_v<LaneTypes>)
    if (operands.number(2) != source)
      return convert<opcode, T, source + 1>(operands);

  using To = WithSignOf<opcode, T>;
  using From = WithSignOf<opcode, std::tuple_element_t<source, LaneTypes>>;
  mapLanes<To>(
      operands, [](From value) { return lane::convert<To>(value); }, operands.lanes<From>(1));
}

template <typename T>
void multiply(Operands operands) {
  auto matrix = [&](size_t index) { return reinterpret_cast<T *>(operands.address(index)); };
  multiplyMatrices(MatrixProduct<T>{.sums = matrix(0),
                                    .sumsRowStride = operands.int64(1),
                                    .left = matrix(2),
                                    .leftRowStride = operands.int64(3),
                                    .leftStepStride = operands.int64(4),
                                    .right = matrix(5),
                                    .rightStepStride = operands.int64(6),
                                    .rows = operands.int64(7),
                                    .columns = operands.int64(8),
                                    .steps = operands.int64(9)});
}

/// Runs the instruction at `words`. Returns the next one, or null at the end of the kernel.
template <Opcode opcode, typename T>
const uint32_t *execute(const uint32_t *words, std::byte *frame) {
  using enum Opcode;
  Operands operands{words, frame};
  auto input = [&](size_t index) { return operands.lanes<T>(index); };

  if constexpr (opcode == Return)
    return nullptr;
  else if constexpr (opcode == Jump)
    return operands.target(0);
  else if constexpr (opcode == Branch)
    return operands.lanes<uint8_t>(0)[0] ? operands.target(1) : operands.target(2);
  else if constexpr (opcode <= Shuffle)
    rearrange<opcode, T>(operands);
  else if constexpr (opcode <= Scatter)
    access<opcode, T>(operands);
  else if constexpr (opcode <= ShiftRightUnsigned)
    mapLanes<T>(operands, [](T x, T y) { return lane::binary<opcode>(x, y); }, input(1), input(2));
  else if constexpr (opcode <= LessEqualUnsigned)
    mapLanes<uint8_t>(
        operands, [](T x, T y) { return lane::compare<opcode>(x, y); }, input(1), input(2));
  else if constexpr (opcode <= RoundEven)
    mapLanes<T>(operands, [](T x) { return lane::unary<opcode>(x); }, input(1));
  else if constexpr (opcode <= ConvertUnsigned)
    convert<opcode, T>(operands);
  else
    multiply<T>(operands);
  return words + 1 + infoOf(opcode).operands.size();
}

using Handler = const uint32_t *(*)(const uint32_t *words, std::byte *frame);

template <size_t number>
constexpr Handler handlerNumbered() {
  constexpr auto kOpcode = static_cast<Opcode>(number / kTypeNames.size());
  constexpr size_t kType = number % kTypeNames.size();
  if constexpr (infoOf(kOpcode).takes(static_cast<Type>(kType)))
    return execute<kOpcode, std::tuple_element_t<kType, LaneTypes>>;
  else
    return nullptr;
}

/// By opcode, and then by type.
constexpr auto kHandlers = []<size_t... numbers>(std::index_sequence<numbers...>) {
  return std::to_array<Handler>({handlerNumbered<numbers>()...});
}(std::make_index_sequence<kOpcodes.size() * kTypeNames.size()>());

} // namespace

int32_t interpretKernel(const Kernel &kernel, std::span<const uint64_t> arguments,
                        int64_t firstTile, int64_t endTile, void *scratch,
                        Interruption &interruption) {
  if (arguments.size() != kernel.header.argumentCount)
    return 1;

  auto *frame = static_cast<std::byte *>(
      __builtin_alloca_with_align(kernel.header.frameBytes, 8 * format::kBufferAlignment));
  std::array<int64_t, 3> trailing = {firstTile, endTile, reinterpret_cast<intptr_t>(scratch)};
  std::byte *next = frame;
  for (std::span<const std::byte> part :
       {std::as_bytes(arguments), std::as_bytes(std::span<const int64_t>(trailing)),
        std::as_bytes(kernel.constants)})
    next = std::ranges::copy(part, next).out;

  for (const uint32_t *instruction = kernel.code.data();
       instruction && !interruption.shouldStop();) {
    auto head = std::bit_cast<Head>(*instruction);
    size_t number =
        static_cast<size_t>(head.opcode) * kTypeNames.size() + static_cast<size_t>(head.type);
    instruction = kHandlers[number](instruction, frame);
  }
  return 0;
}

} // namespace tegula::runtime
