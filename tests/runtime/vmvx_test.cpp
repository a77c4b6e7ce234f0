#include "runtime/device/cpu/vmvx_arithmetic.h"
#include "runtime/device/cpu/vmvx_interpreter.h"
#include "runtime/device/cpu/vmvx_matmul.h"
#include "runtime/module/vmvx_code.h"
#include "runtime/vm/arithmetic.h"
#include "tests/runtime/expectations.h"

#include <numeric>

namespace tegula::runtime {
namespace {

namespace vmvx = format::vmvx;
using enum vmvx::Opcode;
using vmvx::Type;
using Words = std::vector<uint32_t>;

uint32_t head(vmvx::Opcode opcode, Type type = Type::I8, uint16_t lanes = 1) {
  return std::bit_cast<uint32_t>(vmvx::Head{opcode, type, lanes});
}

/// Doubles the four floats at its one argument, from the offset that its first tile gives.
Words doublingKernel() {
  return {1,
          48,
          0,
          13, //
          head(Load, Type::I32, 4),
          32,
          0,
          8, //
          head(Add, Type::F32, 4),
          32,
          32,
          32, //
          head(Store, Type::I32, 4),
          32,
          0,
          8,
          head(Return)};
}

Bytes bytesOf(const Words &words) {
  return std::as_bytes(std::span(words));
}

TEST(Vmvx, OpcodesKeepTheirNumbers) {
  EXPECT_EQ(head(Branch), 0x00010002U);
  EXPECT_EQ(head(Scatter, Type::I64, 2), 0x0002030cU);
  EXPECT_EQ(head(ShiftRightUnsigned, Type::I16), 0x0001011eU);
  EXPECT_EQ(head(MultiplyMatrices, Type::F64), 0x0001052cU);
}

TEST(Vmvx, RunsAndPrintsAKernel) {
  Words image = doublingKernel();
  ASSERT_TRUE(succeeds(verifyVmvxKernel(bytesOf(image), 0)));
  EXPECT_EQ(disassembleVmvxKernel(bytesOf(image), 0), "     0  load.4xi32 %32, %0, %8\n"
                                                      "     4  add.4xf32 %32, %32, %32\n"
                                                      "     8  store.4xi32 %32, %0, %8\n"
                                                      "    12  return\n");

  std::vector<float> numbers = {1, 2, 3, 4, 5, 6};
  std::array<uint64_t, 1> arguments = {reinterpret_cast<uintptr_t>(numbers.data())};
  vmvx::Kernel kernel = *vmvx::kernelAt(bytesOf(image), 0);
  Interruption none;
  EXPECT_NE(interpretKernel(kernel, {}, 1, 2, nullptr, none), 0);
  EXPECT_EQ(interpretKernel(kernel, arguments, 1, 2, nullptr, none), 0);
  EXPECT_EQ(numbers, (std::vector<float>{1, 4, 6, 8, 10, 6}));
}

TEST(Vmvx, RefusesDamagedKernels) {
  auto changed = [](size_t position, const Words &replacement) {
    Words image = doublingKernel();
    std::ranges::copy(replacement, &image[position]);
    return verifyVmvxKernel(bytesOf(image), 0);
  };
  EXPECT_TRUE(fails(changed(3, {14}), "does not fit in the code"));
  EXPECT_TRUE(fails(changed(1, {1 << 20}), "its frame cannot be"));
  EXPECT_TRUE(fails(changed(0, {4}), "its frame cannot be"));
  EXPECT_TRUE(fails(changed(3, {12}), "runs off the end"));
  EXPECT_TRUE(fails(changed(3, {11}), "no valid instruction at word 8"));
  EXPECT_TRUE(fails(changed(8, {0x000100ff}), "no valid instruction at word 4"));
  EXPECT_TRUE(fails(changed(8, {head(Xor, Type::F32, 4)}), "no valid instruction at word 4"));
  EXPECT_TRUE(fails(changed(8, {head(Add, Type::F32, 5)}), "add at word 4: operand 0"));
  EXPECT_TRUE(fails(changed(8, {head(Branch), 32, 4, 5}), "branch at word 4: operand 2"));
  EXPECT_TRUE(fails(changed(8, {head(ConvertSigned, Type::F32, 4), 32, 32, 3}), "operand 1"));
  EXPECT_TRUE(fails(changed(8, {head(ConvertSigned, Type::F32, 4), 32, 32, 6}), "operand 2"));
}

template <vmvx::Opcode opcode>
void expectAsOnTheHost(format::Opcode hostOpcode) {
  const std::vector<int64_t> numbers = {0, 1, -1, 7, -7, 63, 64, INT64_MIN, INT64_MAX};
  for (int64_t left : numbers)
    for (int64_t right : numbers)
      EXPECT_EQ((lane::binary<opcode, uint64_t>(left, right)),
                static_cast<uint64_t>(evaluateBinary(hostOpcode, left, right)))
          << infoOf(opcode).name << " " << left << ", " << right;
}

TEST(Vmvx, IntegersMeanWhatTheyDoInHostPrograms) {
  expectAsOnTheHost<DivideSigned>(format::Opcode::DivideSigned);
  expectAsOnTheHost<DivideUnsigned>(format::Opcode::DivideUnsigned);
  expectAsOnTheHost<RemainderSigned>(format::Opcode::RemainderSigned);
  expectAsOnTheHost<RemainderUnsigned>(format::Opcode::RemainderUnsigned);
  expectAsOnTheHost<ShiftLeft>(format::Opcode::ShiftLeft);
  expectAsOnTheHost<ShiftRightSigned>(format::Opcode::ShiftRightSigned);
  expectAsOnTheHost<ShiftRightUnsigned>(format::Opcode::ShiftRightUnsigned);
}

TEST(Vmvx, FloatsBecomeTheNearestIntegerThereIs) {
  EXPECT_EQ(lane::convert<int32_t>(-2.9F), -2);
  EXPECT_EQ(lane::convert<int32_t>(0x1p31F), INT32_MAX);
  EXPECT_EQ(lane::convert<int64_t>(-HUGE_VAL), INT64_MIN);
  EXPECT_EQ(lane::convert<uint8_t>(-1.0F), 0);
  EXPECT_EQ(lane::convert<int16_t>(NAN), 0);
}

/// The margins of the sums must stay as they were.
template <typename T>
void expectRightProduct(int64_t rows, int64_t columns) {
  constexpr int64_t kSteps = 5;
  int64_t stride = columns + 2;
  std::vector<T> left(rows * kSteps);
  std::vector<T> right(kSteps * columns);
  std::iota(left.begin(), left.end(), T{1});
  std::iota(right.begin(), right.end(), T{2});

  std::vector<T> sums((rows + 1) * stride, T{3});
  std::vector<T> expected = sums;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t step = 0; step < kSteps; ++step)
        expected[row * stride + column] += left[step * rows + row] * right[step * columns + column];

  multiplyMatrices<T>(
      {sums.data(), stride, left.data(), 1, rows, right.data(), columns, rows, columns, kSteps});
  EXPECT_EQ(sums, expected) << rows << " x " << columns;
}

TEST(Vmvx, MultipliesMatricesOfEveryShape) {
  for (int64_t rows : {0, 1, 6, 13}) {
    for (int64_t columns : {0, 1, 7, 16, 64, 87}) {
      expectRightProduct<float>(rows, columns);
      expectRightProduct<double>(rows, columns);
      expectRightProduct<uint8_t>(rows, columns);
      expectRightProduct<uint32_t>(rows, columns);
    }
  }
}

} // namespace
} // namespace tegula::runtime
