#include "compiler/verify/inputs.h"

#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/verify/build.h"
#include "runtime/api/whole_values.h"
#include "runtime/io/compare.h"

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

ByRank randomArguments(func::FuncOp function, std::span<const runtime::Parameter> parameters,
                       uint32_t processCount) {
  int64_t dynamicSize = kRandomSize;
  for (unsigned number = 0; number < parameters.size(); ++number)
    for (auto [size, largest] :
         llvm::zip(parameters[number].type.shape, largestTypeOf(function, number).getShape()))
      if (size < 0 && ShapedType::isStatic(largest))
        dynamicSize = std::min(dynamicSize, largest);

  std::mt19937_64 engine;
  ByRank arguments(processCount);
  for (unsigned number = 0; number < parameters.size(); ++number) {
    reference::Shape shape;
    for (int64_t size : parameters[number].type.shape)
      shape.push_back(size < 0 ? dynamicSize : size);
    reference::Element element(largestTypeOf(function, number).getElementType());
    const std::optional<runtime::Sharding> &sharding = parameters[number].sharding;
    Tensors shards;
    for (uint32_t rank = 0; rank < processCount; ++rank) {
      uint32_t held = sharding ? sharding->held[rank] : 0;
      while (shards.size() <= held)
        shards.push_back(randomTensor(element, shape, engine));
      arguments[rank].push_back(shards[held]);
    }
  }
  return arguments;
}

/// For each process, its part of each.
Result<std::vector<std::vector<runtime::Tensor>>>
readValues(std::span<const std::string> tokens, std::string_view role,
           std::span<const runtime::Parameter> parameters, uint32_t processCount) {
  TEGULA_ASSIGN(auto values, runtime::findValuesFor(parameters, role, tokens));
  if (values.size() != parameters.size())
    return runtime::badInput("expected ", runtime::counted(parameters.size(), role), ", got ",
                             values.size());

  std::vector<std::vector<runtime::Tensor>> tensors(processCount);
  for (auto [value, parameter] : llvm::zip_equal(values, parameters)) {
    if (!admits(parameter, value.type))
      return runtime::badInput(value.place, ": expected ", toString(wholeTypeOf(parameter)),
                               ", got ", toString(value.type));
    for (uint32_t rank = 0; rank < processCount; ++rank) {
      TEGULA_ASSIGN(runtime::Tensor tensor, loadFor(parameter, value, rank));
      tensors[rank].push_back(std::move(tensor));
    }
  }
  return tensors;
}

} // namespace

Result<Inputs> makeInputs(func::FuncOp function, const runtime::Signature &signature,
                          uint32_t processCount, const VerifyOptions &options) {
  Inputs inputs;
  if (options.inputs.empty() && options.expectedOutputs.empty()) {
    inputs.arguments = randomArguments(function, signature.arguments, processCount);
    return inputs;
  }

  TEGULA_ASSIGN(auto all,
                readValues(options.inputs, "argument", signature.arguments, processCount));
  for (std::vector<runtime::Tensor> &arguments : all) {
    Tensors &own = inputs.arguments.emplace_back();
    for (auto [number, argument] : llvm::enumerate(arguments))
      own.push_back(
          adoptTensor(std::move(argument), largestTypeOf(function, number).getElementType()));
  }
  if (!options.expectedOutputs.empty()) {
    TEGULA_ASSIGN(inputs.expectedResults, readValues(options.expectedOutputs, "expected output",
                                                     signature.results, processCount));
  }
  return inputs;
}

std::vector<std::string> compareWithExpected(const ByRank &results, const Inputs &inputs,
                                             const runtime::Signature &signature,
                                             const VerifyOptions &options) {
  std::vector<std::string> differences;
  for (auto [rank, all] : llvm::enumerate(inputs.expectedResults)) {
    for (auto [number, expected] : llvm::enumerate(all)) {
      runtime::Status status =
          runtime::compareTensors(viewOf(results[rank][number]), expected.view(),
                                  {options.absoluteTolerance, options.relativeTolerance})
              .at(describeParameter("result", number, signature.results[number]));
      if (results.size() > 1)
        status = status.at(runtime::concat("rank ", rank));
      if (!status.ok())
        differences.push_back(status.message());
    }
  }
  return differences;
}

} // namespace tegula::verify
