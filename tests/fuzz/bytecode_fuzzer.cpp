// Takes the input for the host program of a module that has one of everything. A program that the
// verifier accepts must be safe to interpret.
//
// Nearly all valid words are small, so a byte stands for a word.
#include "format/bytecode.h"
#include "format/element_type.h"
#include "format/preamble.h"
#include "format/serialize.h"
#include "tests/fuzz/module_checks.h"

using namespace tegula;
using namespace tegula::format;

namespace {

template <typename Table>
Table &add(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

void addParameter(std::vector<std::unique_ptr<ParameterT>> &parameters,
                  std::vector<int64_t> shape) {
  ParameterT &parameter = add(parameters);
  parameter.element_type = static_cast<uint8_t>(ElementType::I32);
  parameter.shape = std::move(shape);
}

uint32_t wordOf(uint8_t byte) {
  constexpr uint8_t kHighBit = 0x80;
  return byte == UINT8_MAX ? UINT32_MAX : (byte & kHighBit ? kBufferFlag : 0) | (byte & ~kHighBit);
}

void describeProgram(ProgramT &program, std::span<const uint8_t> input) {
  for (uint8_t byte : input)
    program.code.push_back(wordOf(byte));
  program.scalars = {0, 1, 2, 3, 4, 8, 12, 63, 64, 65, -1, 1 << 21, INT64_MAX, INT64_MIN};
  program.buffer_count = 4;
  program.messages = {"{0} and {1}{0}"};
  program.arena_bytes = 64;
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ModuleT module;
  SignatureT &signature = add(module.signatures);
  addParameter(signature.arguments, {kDynamicSize});
  addParameter(signature.arguments, {2, 8});
  addParameter(signature.results, {kDynamicSize});
  signature.results.back()->donor = 0;

  VariantT &variant = add(module.variants);
  variant.code_blob = 0;
  add(variant.kernels);
  add(variant.states).size_bytes = 64;
  addParameter(variant.parameters, {3});
  WeightT &weight = add(variant.weights);
  weight.size_bytes = 12;
  weight.parameter = 0;
  describeProgram(add(variant.programs), {data, size});

  std::array<std::byte, 64> blob = {};
  std::array<Bytes, 1> blobs = {blob};
  fuzz::checkModule(SerializedModule(std::move(module), blobs).join());
  return 0;
}
