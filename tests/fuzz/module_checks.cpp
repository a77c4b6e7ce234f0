#include "tests/fuzz/module_checks.h"

#include "format/preamble.h"
#include "runtime/module/disassemble.h"
#include "runtime/vm/interpreter.h"

#include <algorithm>

namespace tegula::fuzz {
namespace {

using namespace runtime;

/// Of an argument, a weight or a state. A sound module may ask for more than the fuzzer has.
constexpr uint64_t kLargestBytes = uint64_t{1} << 16;

/// Touches both ends of what it is given, which is enough for AddressSanitizer.
class StandInLauncher : public Launcher {
public:
  explicit StandInLauncher(const format::VariantT &variant) : variant_(variant) {}

  Status launch(const Launch &launch) override {
    require(launch.kernel < variant_.kernels.size() && launch.tileCount > 0, "a launch is sound");
    return {};
  }

  Status copy(std::span<std::byte> to, Bytes from) override {
    require(to.size() == from.size(), "a copy has one size");
    return fill(to, from);
  }

  Status fill(std::span<std::byte> to, Bytes pattern) override {
    if (to.empty())
      return {};
    to.front() = pattern.front();
    to.back() = pattern.back();
    return {};
  }

private:
  const format::VariantT &variant_;
};

bool jumpsBack(const format::ProgramT &program) {
  for (const format::Instruction &at : format::decode(program.code))
    for (size_t index = 0; index < at.operands.size(); ++index)
      if (at.info->operands[index] == format::OperandKind::Target && at.operands[index] < at.next)
        return true;
  return false;
}

void call(Interpreter &interpreter, size_t function, const Signature &signature) {
  constexpr int64_t kSomeSize = 3;
  std::vector<Parameter> parameters = signature.arguments;
  std::vector<std::vector<std::byte>> elements;
  std::vector<TensorView> arguments;
  for (Parameter &parameter : parameters) {
    auto &[element, shape] = parameter.type;
    std::ranges::replace(shape, format::kDynamicSize, kSomeSize);
    Result<uint64_t> sizeBytes = sizeBytesOf(element, shape);
    if (!sizeBytes.ok() || *sizeBytes > kLargestBytes)
      return;
    arguments.push_back({element, shape, elements.emplace_back(*sizeBytes, std::byte{1}).data()});
  }

  // The second call finds what the first left behind.
  for (int round = 0; round < 2; ++round) {
    Result<std::span<const TensorView>> results = interpreter.call(function, arguments);
    for (size_t index = 0; results.ok() && index < signature.results.size(); ++index)
      require(
          signature.results[index].type.admits((*results)[index].element, (*results)[index].shape),
          "a result has its declared type");
  }
  for (const std::vector<std::byte> &argument : elements)
    require(std::ranges::count(argument, std::byte{1}) == std::ssize(argument),
            "arguments are not written");
}

void interpret(const Module &module, const format::VariantT &variant) {
  auto isLarge = [](const auto &tensor) { return tensor->size_bytes > kLargestBytes; };
  if (std::ranges::any_of(variant.states, isLarge) || std::ranges::any_of(variant.weights, isLarge))
    return;

  std::vector<std::vector<std::byte>> weights;
  for (const auto &weight : variant.weights)
    weights.emplace_back(weight->size_bytes);
  std::vector<std::span<std::byte>> weightBytes(weights.begin(), weights.end());

  StandInLauncher launcher(variant);
  std::unique_ptr<Interpreter> interpreter =
      std::move(*Interpreter::create(module, variant, launcher));
  interpreter->setWeights(weightBytes);
  for (size_t function = 0; function < variant.programs.size(); ++function)
    if (!jumpsBack(*variant.programs[function]))
      call(*interpreter, function, module.signatures()[function]);
}

} // namespace

void checkModule(Bytes file) {
  Result<Module> module = Module::fromMemory(file, {.checkWeights = false});
  if (!module.ok()) {
    require(module.status().code() == StatusCode::BadInput, "a damaged module is bad input");
    return;
  }

  for (const auto &variant : module->metadata().variants) {
    for (size_t function = 0; function < variant->programs.size(); ++function)
      require(!disassemble(*variant, function).empty(), "a program has instructions");
    interpret(*module, *variant);
  }
}

} // namespace tegula::fuzz
