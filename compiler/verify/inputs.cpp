#include "compiler/verify/inputs.h"

#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/verify/build.h"
#include "runtime/io/compare.h"
#include "runtime/io/read_values.h"

#include <random>

using namespace mlir;
using tegula::runtime::Result;

namespace tegula::verify {
namespace {

/// For every dynamic size, so that those which must agree do. It has the usual divisors, and leaves
/// a partial vector.
constexpr int64_t kRandomSize = 12;
/// Integers are mostly tokens, positions and counts, which must not be large.
constexpr int64_t kRandomIntegers = 10;

Tensor randomTensor(reference::Element element, reference::Shape shape, std::mt19937_64 &engine) {
  Tensor tensor(element, std::move(shape));
  std::normal_distribution<double> normal;
  auto draw = [&] {
    double value = normal(engine);
    double rounded = element.format().round(value);
    return std::isnan(rounded) ? element.format().round(-value) : rounded;
  };
  for (int64_t offset = 0; offset < tensor.size(); ++offset)
    tensor.store(
        offset, element.isInteger()
                    ? reference::Number::ofInteger(static_cast<int64_t>(engine() % kRandomIntegers))
                    : reference::Number{draw(), element.isComplex() ? draw() : 0});
  return tensor;
}

Tensors randomArguments(func::FuncOp function, std::span<const runtime::Parameter> parameters) {
  int64_t dynamicSize = kRandomSize;
  for (unsigned number = 0; number < parameters.size(); ++number)
    for (auto [size, largest] :
         llvm::zip(parameters[number].type.shape, largestTypeOf(function, number).getShape()))
      if (size < 0 && ShapedType::isStatic(largest))
        dynamicSize = std::min(dynamicSize, largest);

  std::mt19937_64 engine;
  Tensors arguments;
  for (unsigned number = 0; number < parameters.size(); ++number) {
    reference::Shape shape;
    for (int64_t size : parameters[number].type.shape)
      shape.push_back(size < 0 ? dynamicSize : size);
    arguments.push_back(randomTensor(
        reference::Element(largestTypeOf(function, number).getElementType()), shape, engine));
  }
  return arguments;
}

Result<std::vector<runtime::Tensor>> readValues(std::span<const std::string> tokens,
                                                std::string_view role,
                                                std::span<const runtime::Parameter> parameters) {
  auto slotAt = [&](size_t number) -> runtime::ValueSlot {
    if (number >= parameters.size())
      return {runtime::concat(role, " ", number), std::nullopt};
    return {describeParameter(role, number, parameters[number]), parameters[number].type};
  };
  TEGULA_ASSIGN(auto values, runtime::findValues(tokens, slotAt));
  if (values.size() != parameters.size())
    return runtime::badInput("expected ", runtime::counted(parameters.size(), role), ", got ",
                             values.size());

  std::vector<runtime::Tensor> tensors;
  for (auto [value, parameter] : llvm::zip_equal(values, parameters)) {
    if (!parameter.type.admits(value.type.element, value.type.shape))
      return runtime::badInput(value.place, ": expected ", toString(parameter.type), ", got ",
                               toString(value.type));
    TEGULA_ASSIGN(runtime::Tensor tensor, value.load().at(value.place));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

} // namespace

Result<Inputs> makeInputs(func::FuncOp function, const runtime::Signature &signature,
                          const VerifyOptions &options) {
  Inputs inputs;
  if (options.inputs.empty() && options.expectedOutputs.empty()) {
    inputs.arguments = randomArguments(function, signature.arguments);
    return inputs;
  }

  TEGULA_ASSIGN(auto arguments, readValues(options.inputs, "argument", signature.arguments));
  for (auto [number, argument] : llvm::enumerate(arguments))
    inputs.arguments.push_back(
        adoptTensor(std::move(argument), largestTypeOf(function, number).getElementType()));
  if (!options.expectedOutputs.empty()) {
    TEGULA_ASSIGN(inputs.expectedResults,
                  readValues(options.expectedOutputs, "expected output", signature.results));
  }
  return inputs;
}

std::vector<std::string> compareWithExpected(const Tensors &results, const Inputs &inputs,
                                             const runtime::Signature &signature,
                                             const VerifyOptions &options) {
  std::vector<std::string> differences;
  for (auto [number, expected] : llvm::enumerate(inputs.expectedResults)) {
    runtime::Status status =
        runtime::compareTensors(viewOf(results[number]), expected.view(),
                                {options.absoluteTolerance, options.relativeTolerance});
    if (!status.ok())
      differences.push_back(
          status.at(describeParameter("result", number, signature.results[number])).message());
  }
  return differences;
}

} // namespace tegula::verify
