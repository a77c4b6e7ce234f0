#include "tests/runtime/test_module.h"

#include "format/preamble.h"
#include "format/serialize.h"
#include "runtime/base/cpu_features.h"
#include "runtime/io/tensor_text.h"
#include "tests/runtime/expectations.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

#if defined(__x86_64__)
constexpr std::array<uint8_t, 2> kJumpToFirstArgument = {0xff, 0x27}; // jmp *(%rdi)
#else
constexpr std::array<uint32_t, 2> kJumpToFirstArgument = {0xf9400010,
                                                          0xd61f0200}; // ldr x16, [x0]; br x16
#endif

std::unique_ptr<format::ParameterT> parameterOf(const std::string &text) {
  constexpr int64_t kStandIn = 987654321;
  std::string plain;
  for (char letter : text)
    plain += letter == '?' ? concat(kStandIn) : concat(letter);
  TensorType type = valueOf(parseTensorType(plain));
  std::ranges::replace(type.shape, kStandIn, format::kDynamicSize);

  auto parameter = std::make_unique<format::ParameterT>();
  parameter->element_type = static_cast<uint8_t>(type.element);
  parameter->shape = type.shape;
  return parameter;
}

int32_t doubleElements(const uint64_t *arguments, int64_t firstTile, int64_t endTile, void *) {
  for (int64_t tile = firstTile; tile < endTile; ++tile)
    reinterpret_cast<float *>(arguments[2])[tile] =
        2 * reinterpret_cast<const float *>(arguments[1])[tile];
  return 0;
}

} // namespace

TestModule::TestModule(const std::vector<std::string> &arguments,
                       const std::vector<std::string> &results) {
  auto &signature = *metadata_.signatures.emplace_back(std::make_unique<format::SignatureT>());
  signature.name = "main";
  for (const std::string &type : arguments)
    signature.arguments.push_back(parameterOf(type));
  for (const std::string &type : results)
    signature.results.push_back(parameterOf(type));

  auto &variant = *metadata_.variants.emplace_back(std::make_unique<format::VariantT>());
  variant.target = "test";
  variant.architecture = hostArchitecture();
  variant.code_blob = static_cast<int32_t>(addBlob(std::as_bytes(std::span(kJumpToFirstArgument))));
  variant.kernels.emplace_back(std::make_unique<format::KernelT>())->name = "jump";
}

uint32_t TestModule::addBlob(Bytes bytes) {
  blobs_.emplace_back(bytes.begin(), bytes.end());
  return blobs_.size() - 1;
}

uint32_t TestModule::scalar(Opcode opcode, uint32_t first, uint32_t second) {
  uint32_t target = newScalar();
  emit(opcode, {target, first, second});
  return target;
}

uint32_t TestModule::buffer(Opcode opcode, uint32_t operand, const std::vector<uint32_t> &list) {
  uint32_t target = newBuffer();
  emit(opcode, {target, operand}, list);
  return target;
}

void TestModule::launch(format::KernelFunction kernel, uint32_t tiles, int64_t scratchBytes,
                        std::vector<uint32_t> operands) {
  operands.insert(operands.begin(), constant(reinterpret_cast<int64_t>(kernel)));
  emit(Opcode::Launch, {0, tiles, constant(scratchBytes)}, operands);
}

format::ModuleT &TestModule::metadata() {
  auto &programs = metadata_.variants.front()->programs;
  if (programs.empty()) {
    emit(Opcode::Return, {});
    programs.push_back(finish());
  }
  return metadata_;
}

Bytes TestModule::file() {
  std::vector<Bytes> blobs(blobs_.begin(), blobs_.end());
  file_ = format::SerializedModule(std::move(metadata()), blobs).join();
  return file_;
}

Session TestModule::start(size_t threadCount) {
  return valueOf(Session::create(valueOf(Executable::load(valueOf(load()))), {threadCount}));
}

TestModule doublingModule() {
  TestModule module({"?xf32"}, {"?xf32"});
  uint32_t count = module.scalar(Opcode::Dimension, 0, 0);
  uint32_t sizeBytes = module.scalar(Opcode::MultiplySizes, count, module.constant(4));
  uint32_t argument = module.buffer(Opcode::Argument, 0);
  uint32_t doubled = module.buffer(Opcode::Allocate, sizeBytes);
  module.launch(doubleElements, count, 256,
                {argument | format::kBufferFlag, doubled | format::kBufferFlag});
  module.emit(Opcode::Copy, {module.buffer(Opcode::Result, 0, {count}), doubled, sizeBytes});
  return module;
}

} // namespace tegula::runtime
