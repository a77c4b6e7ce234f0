#include "format/preamble.h"
#include "runtime/module/disassemble.h"
#include "tests/runtime/expectations.h"
#include "tests/runtime/test_module.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

using format::Preamble;

std::string fileWithWeights() {
  TestModule module = doublingModule();
  module.addBlob(bytesOf("the weights"));
  return std::string(textOf(module.file()));
}

/// Changes the preamble as a writer would, so that its checksum holds.
std::string withPreamble(void (*change)(Preamble &)) {
  std::string file = fileWithWeights();
  Preamble preamble;
  std::memcpy(&preamble, file.data(), sizeof(preamble));
  change(preamble);
  preamble.checksum = checksumOf(preamble);
  std::memcpy(file.data(), &preamble, sizeof(preamble));
  return file;
}

Status loadAfter(void (*change)(TestModule &)) {
  TestModule module = doublingModule();
  change(module);
  return module.load().status();
}

TEST(ElementTypes, AreFoundByNameAndNumber) {
  for (const format::ElementInfo &info : format::allElementTypes()) {
    EXPECT_EQ(&infoOf(info.type), &info);
    EXPECT_EQ(format::elementTypeNamed(info.name), info.type);
    EXPECT_EQ(format::elementTypeNumbered(static_cast<int>(info.type)), info.type);
  }
  EXPECT_EQ(format::elementTypeNamed("si16"), ElementType::I16);
  EXPECT_EQ(format::elementTypeNumbered(0), std::nullopt);
}

TEST(Format, KeepsTheNumbersThatModulesStore) {
  EXPECT_EQ(static_cast<int>(ElementType::F32), 27);
  EXPECT_EQ(static_cast<int>(ElementType::ComplexF64), 30);
  EXPECT_EQ(static_cast<int>(Opcode::Add), 8);
  EXPECT_EQ(static_cast<int>(Opcode::Launch), 45);
  EXPECT_EQ(format::checksumOf(Bytes()), 0x2d06800538d394c2);
}

TEST(Module, IsRefusedIfAListIsMisaligned) {
  std::string file(textOf(TestModule({"1xf32"}, {}).file()));
  char *metadata = &file[sizeof(Preamble)];
  const void *argument = format::GetModule(metadata)->signatures()->Get(0)->arguments()->Get(0);
  const uint8_t *shapeOffset =
      static_cast<const flatbuffers::Table *>(argument)->GetAddressOf(format::Parameter::VT_SHAPE);
  *const_cast<uint8_t *>(shapeOffset) += 4; // The size of 1 now stands for the length.

  Preamble preamble;
  std::memcpy(&preamble, file.data(), sizeof(preamble));
  preamble.metadataChecksum = format::checksumOf(bytesOf({metadata, preamble.metadataBytes}));
  preamble.checksum = checksumOf(preamble);
  std::memcpy(file.data(), &preamble, sizeof(preamble));
  EXPECT_TRUE(fails(Module::fromMemory(bytesOf(file)), "its metadata is malformed"));
}

TEST(Module, AlignsBlobsAndPadsOnlyTheLargeOnes) {
  TestModule builder = doublingModule();
  for (int index = 0; index < 100; ++index)
    builder.addBlob(bytesOf(concat(index)));
  uint32_t large = builder.addBlob(std::vector<std::byte>(1 << 20));

  Module module = valueOf(builder.load());
  EXPECT_EQ(textOf(module.blob(43)), "42");
  EXPECT_TRUE(isAligned(module.blob(43).data(), 64));
  EXPECT_EQ(module.fileBytes(), 2 * 65536 + module.blob(large).size());
  EXPECT_LT(fileWithWeights().size(), 1024);
}

TEST(Module, IsRefusedAtEveryShorterLength) {
  std::string file = fileWithWeights();
  for (size_t size = 0; size < file.size(); ++size)
    ASSERT_TRUE(
        fails(Module::fromMemory(bytesOf(file).first(size)), size < 4 ? "found" : "cut short"));
  EXPECT_TRUE(fails(Module::fromMemory(bytesOf(file + "x")), "damaged"));
}

TEST(Module, NoticesAFlippedBitAnywhereButInPadding) {
  std::string intact = fileWithWeights();
  Module original = valueOf(Module::fromMemory(bytesOf(intact)));
  size_t harmlessCount = 0;
  for (size_t at = 0; at < intact.size(); ++at) {
    std::string file = intact;
    file[at] = static_cast<char>(file[at] ^ (1 << at % 8));
    Result<Module> module = Module::fromMemory(bytesOf(file));
    if (!module.ok())
      continue;
    ++harmlessCount;
    EXPECT_EQ(intact[at], '\0');
    EXPECT_EQ(textOf(module->blob(0)), textOf(original.blob(0)));
    EXPECT_EQ(textOf(module->blob(1)), textOf(original.blob(1)));
  }
  EXPECT_LT(harmlessCount, 2 * format::kBlobAlignment);
}

TEST(Module, SkipsOnlyTheChecksumsOfWeights) {
  std::string file = fileWithWeights();
  file.back() ^= 1;
  EXPECT_TRUE(fails(Module::fromMemory(bytesOf(file)), "blob 1 (weights)"));
  EXPECT_TRUE(succeeds(Module::fromMemory(bytesOf(file), {.checkWeights = false}).status()));

  file[file.find("the weight") - format::kBlobAlignment] ^= 1;
  EXPECT_TRUE(fails(Module::fromMemory(bytesOf(file), {.checkWeights = false}), "blob 0 (code)"));
}

TEST(Module, NeedsABlobOfEachShardAndChecksItWhenItIsRead) {
  auto fileWith = [](std::vector<uint32_t> shards) {
    TestModule module = doublingModule();
    module.metadata().process_count = 2;
    for (std::string_view content : {"first", "other", "longer"})
      module.addBlob(bytesOf(content));
    auto &weight = *module.variant().weights.emplace_back(std::make_unique<format::WeightT>());
    weight.size_bytes = 5;
    weight.shards = std::move(shards);
    return std::string(textOf(module.file()));
  };
  for (const std::vector<uint32_t> &shards : {std::vector{1U}, {1U, 3U}, {1U, 9U}})
    EXPECT_TRUE(fails(Module::fromMemory(bytesOf(fileWith(shards))), "for each process"));

  std::string file = fileWith({1, 2});
  file[file.rfind("other")] ^= 1;
  Module module = valueOf(Module::fromMemory(bytesOf(file)));
  EXPECT_TRUE(succeeds(module.pass(1)));
  EXPECT_TRUE(fails(module.pass(2), "blob 2 (weights)"));
}

TEST(Module, ChecksItsPreamble) {
  auto load = [](const std::string &file) { return Module::fromMemory(bytesOf(file)).status(); };
  EXPECT_TRUE(fails(load(withPreamble([](Preamble &p) { p.formatVersion = 99; })), "version 99"));
  EXPECT_TRUE(fails(load(withPreamble([](Preamble &p) { p.metadataBytes = UINT64_MAX; })), "fit"));
  EXPECT_TRUE(fails(load(withPreamble([](Preamble &p) { p.dataOffset += 64; })), "outside"));
  EXPECT_TRUE(fails(load(withPreamble([](Preamble &p) { p.magic[4] = '\n'; })), "text mode"));
  EXPECT_TRUE(fails(load("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"));
  EXPECT_TRUE(fails(load("PK\3\4" + std::string(26, ' ') + "module.fb"), ".vmfb"));
}

TEST(Module, ChecksItsMetadata) {
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.variant().code_blob = 7; }), "code is in no blob"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.variant().kernels[0]->entry_offset = 64; }), "jump"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.metadata().signatures.clear(); }), "0 programs"));
  EXPECT_TRUE(
      fails(loadAfter([](auto &m) { m.metadata().signatures[0]->results[0]->shape = {-2}; }),
            "negative size -2"));
  EXPECT_TRUE(
      fails(loadAfter([](auto &m) { m.metadata().signatures[0]->results[0]->element_type = 200; }),
            "element type 200"));
}

TEST(Verifier, RefusesEveryOperandThatIsOutOfRange) {
  size_t wordCount = doublingModule().program().code.size();
  for (size_t word = 0; word < wordCount; ++word) {
    TestModule module = doublingModule();
    module.program().code[word] = 1000;
    EXPECT_TRUE(fails(module.load(), "function main")) << word;
  }
}

TEST(Verifier, RefusesBadControlFlowAndBadOperands) {
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.program().code.pop_back(); }), "off the end"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.emit(Opcode::Jump, {m.newLabel()}); }), "jump at"));
  EXPECT_TRUE(fails(
      loadAfter([](auto &m) { m.program().code.push_back(1), m.program().code.push_back(1); }),
      "jump at"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.scalar(Opcode::Dimension, 0, 1); }), "no axis 1"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.scalar(Opcode::SignExtend, 0, 0); }), "operand 2"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.emit(Opcode::Load, {0, 0, 0, 3}); }), "operand 3"));
  EXPECT_TRUE(fails(loadAfter([](auto &m) { m.buffer(Opcode::Result, 0); }), "expected 1 size"));
}

TEST(Module, FindsTheDefaultFunctionOrListsThem) {
  auto moduleOf = [](const std::vector<std::string> &names) {
    TestModule module({}, {});
    module.metadata().signatures[0]->name = names[0];
    for (size_t index = 1; index < names.size(); ++index) {
      module.metadata().signatures.emplace_back(new format::SignatureT)->name = names[index];
      module.variant().programs.emplace_back(new format::ProgramT(module.program()));
    }
    return module;
  };
  EXPECT_EQ(valueOf(moduleOf({"only"}).load()->findFunction(std::nullopt)), 0);
  EXPECT_EQ(valueOf(moduleOf({"a", "main"}).load()->findFunction(std::nullopt)), 1);
  EXPECT_EQ(valueOf(moduleOf({"a", "b"}).load()->findFunction("b")), 1);
  EXPECT_TRUE(fails(moduleOf({"a", "b"}).load()->findFunction(std::nullopt), "has: a, b"));
  EXPECT_TRUE(fails(moduleOf({"only"}).load()->findFunction("c"), "no function 'c'"));
}

TEST(Variants, TheFirstThatCanRunIsChosen) {
  auto moduleOf = [](bool withFallback) {
    TestModule module({}, {});
    auto &variants = module.metadata().variants;
    variants.push_back(std::move(TestModule({}, {}).metadata().variants[0]));
    variants[0]->features = {"time-travel"};
    variants[1]->target = "fallback";
    if (!withFallback)
      variants[1]->architecture = "abacus";
    return module;
  };
  EXPECT_EQ(valueOf(Executable::load(valueOf(moduleOf(true).load())))->variant->target, "fallback");
  EXPECT_TRUE(fails(Executable::load(valueOf(moduleOf(false).load())),
                    "target test needs time-travel; target fallback needs an abacus CPU",
                    StatusCode::ResourceFailed));
}

TEST(Variants, AKernelForAGpuMustBeWhole) {
  auto load = [](const char *architecture, uint64_t codeBytes, uint32_t threads) {
    TestModule module({}, {});
    auto blob = static_cast<int32_t>(module.addBlob(bytesOf(std::string_view("ret;\0ret", 8))));
    format::VariantT &variant = module.variant();
    variant.architecture = architecture;
    variant.code_blob = blob;
    variant.kernels[0]->entry_offset = 0;
    variant.kernels[0]->code_bytes = codeBytes;
    variant.kernels[0]->workgroup_size = threads;
    return module.load().status();
  };
  EXPECT_TRUE(load("cuda", 5, 32).ok());
  EXPECT_TRUE(load("vulkan", 8, 32).ok());
  EXPECT_TRUE(fails(load("cuda", 8, 32), "not whole"));
  EXPECT_TRUE(fails(load("vulkan", 5, 32), "not whole"));
  EXPECT_TRUE(fails(load("vulkan", 12, 32), "no code or no threads"));
  EXPECT_TRUE(fails(load("cuda", 5, 0), "no code or no threads"));
}

TEST(Variants, ATensorMapMustHaveABoxThatAGpuCanCopy) {
  auto load = [](const std::vector<uint32_t> &box) {
    TestModule module({}, {});
    auto blob = static_cast<int32_t>(module.addBlob(bytesOf(std::string_view("ret;\0", 5))));
    module.variant().architecture = "cuda";
    module.variant().code_blob = blob;
    format::KernelT &kernel = *module.variant().kernels[0];
    kernel.entry_offset = 0;
    kernel.code_bytes = 5;
    kernel.workgroup_size = 32;
    auto &map = *kernel.tensor_maps.emplace_back(std::make_unique<format::TensorMapT>());
    for (uint32_t length : box)
      map.dimensions.emplace_back(std::make_unique<format::TensorMapDimensionT>())->box = length;
    return module.load().status();
  };
  EXPECT_TRUE(load({64, 256, 1, 1, 1}).ok());
  EXPECT_TRUE(fails(load({}), "0 dimensions"));
  EXPECT_TRUE(fails(load({64, 1, 1, 1, 1, 1}), "6 dimensions"));
  EXPECT_TRUE(fails(load({32, 8}), "no GPU can copy"));
  EXPECT_TRUE(fails(load({64, 257}), "no GPU can copy"));
}

TEST(Disassembler, ShowsConstantsNamesAndTargets) {
  TestModule module({"?xf32"}, {});
  uint32_t size = module.scalar(Opcode::Dimension, 0, 0);
  uint32_t label = module.newLabel();
  module.place(label);
  module.emit(Opcode::Check, {size, module.message("empty")});
  std::vector operands = {size, module.buffer(Opcode::Argument, 0) | format::kBufferFlag};
  module.emit(Opcode::Launch, {0, size, module.constant(64)}, operands);
  module.emit(Opcode::Jump, {label});

  EXPECT_EQ(countLaunches(module.program()), 1);
  EXPECT_EQ(disassemble(module.variant(), 0), "     0  dimension s0, #0, #0\n"
                                              "     4  check s0, \"empty\"\n"
                                              "     8  argument b0, #0\n"
                                              "    11  launch @jump, s0, 64 (s0, b0)\n"
                                              "    18  jump ^4\n"
                                              "    20  return\n");
}

} // namespace
} // namespace tegula::runtime
