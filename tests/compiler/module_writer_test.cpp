#include "compiler/backend/cpu/targets.h"
#include "compiler/backend/module_writer.h"
#include "compiler/ir/dialect/dialect.h"
#include "compiler/memory/memory.h"
#include "runtime/api/session.h"

#include <mlir/Parser/Parser.h>

#include <gtest/gtest.h>

namespace tegula {
namespace {

/// Plans and writes a program in the dispatched form that needs no kernels.
std::string write(llvm::StringRef program, size_t variantCount = 1) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  loadDialects(context);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(program, &context);
  Target target = cpuTarget("host", context).value_or(Target());

  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  EXPECT_TRUE(module && succeeded(planMemory(*module)) &&
              succeeded(writeModule(std::vector(variantCount, CompiledVariant{*module, target, {}}),
                                    stream)));
  return bytes;
}

constexpr llvm::StringLiteral kWeights = R"(
  func.func @first() -> (tensor<4xi32>, tensor<2x2xi32>) {
    %flat = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %square = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
    return %flat, %square : tensor<4xi32>, tensor<2x2xi32>
  }
  func.func @second(%x: tensor<?xi8> {tg.type = tensor<?xui8>, tg.name = "pixels"})
      -> (tensor<2xi64>, tensor<1000000xf32>) {
    %wide = arith.constant dense<[0x200000001, 0x400000003]> : tensor<2xi64>
    %splat = arith.constant dense<1.5> : tensor<1000000xf32>
    return %wide, %splat : tensor<2xi64>, tensor<1000000xf32>
  })";

TEST(ModuleWriter, HoldsEqualBytesOnceAndSplatsNotAtAll) {
  std::string bytes = write(kWeights, /*variantCount=*/2);
  auto module = runtime::Module::fromMemory(runtime::bytesOf(bytes));
  ASSERT_TRUE(module.ok()) << module.status().message();
  EXPECT_EQ(module->metadata().variants.size(), 2U);
  ASSERT_EQ(module->metadata().blobs.size(), 1U);
  EXPECT_EQ(module->blob(0).size(), 16U);
}

TEST(ModuleWriter, DescribesFunctionsAsTheirCallersSeeThem) {
  std::string bytes = write(kWeights);
  auto module = runtime::Module::fromMemory(runtime::bytesOf(bytes));
  ASSERT_TRUE(module.ok()) << module.status().message();

  const runtime::Parameter &argument = module->signatures()[1].arguments.front();
  EXPECT_EQ(argument.name, "pixels");
  EXPECT_EQ(toString(argument.type), "?xui8");

  const auto &programs = module->metadata().variants.front()->programs;
  EXPECT_EQ(programs[0]->transient_bytes, 0);
  EXPECT_EQ(programs[0]->peak_bytes, 16 + 2 * 16);
  EXPECT_EQ(programs[1]->peak_bytes, -1);
}

TEST(ModuleWriter, WritesTheSameBytesEveryTime) {
  EXPECT_EQ(write(kWeights), write(kWeights));
}

TEST(ModuleWriter, StateLastsFromCallToCallWithinASession) {
  std::string bytes = write(R"(
    ml_program.global private mutable @newer(dense<7> : tensor<i32>) : tensor<i32>
    ml_program.global private mutable @older(dense<0> : tensor<i32>) : tensor<i32>
    func.func @delay(%x: tensor<i32>) -> tensor<i32> {
      %newer = ml_program.global_load @newer : tensor<i32>
      %older = ml_program.global_load @older : tensor<i32>
      ml_program.global_store @newer = %x : tensor<i32>
      ml_program.global_store @older = %newer : tensor<i32>
      return %older : tensor<i32>
    })");
  auto module = runtime::Module::fromMemory(runtime::bytesOf(bytes));
  ASSERT_TRUE(module.ok()) << module.status().message();
  auto executable = runtime::Executable::load(std::move(*module));
  ASSERT_TRUE(executable.ok()) << executable.status().message();

  for (int round = 0; round < 2; ++round) {
    auto session = runtime::Session::create(*executable);
    ASSERT_TRUE(session.ok());
    std::vector<int32_t> delayed;
    for (int32_t value : {1, 2, 3, 4}) {
      runtime::TensorView argument{
          runtime::ElementType::I32, {}, reinterpret_cast<const std::byte *>(&value)};
      auto results = session->call(0, {&argument, 1});
      ASSERT_TRUE(results.ok()) << results.status().message();
      delayed.push_back(*reinterpret_cast<const int32_t *>(results->front().data));
    }
    EXPECT_EQ(delayed, (std::vector{0, 7, 1, 2}));
  }
}

} // namespace
} // namespace tegula
