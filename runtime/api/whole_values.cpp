#include "runtime/api/whole_values.h"

namespace tegula::runtime {

TensorType wholeTypeOf(const Parameter &parameter) {
  const TensorType &type = parameter.type;
  return {type.element,
          parameter.sharding ? parameter.sharding->wholeShape(type.shape) : type.shape};
}

Result<std::vector<Value>> findValuesFor(std::span<const Parameter> parameters,
                                         std::string_view role,
                                         std::span<const std::string> tokens) {
  return findValues(tokens, [&](size_t index) -> ValueSlot {
    if (index >= parameters.size())
      return {concat(role, " ", index), std::nullopt};
    return {describeParameter(role, index, parameters[index]), wholeTypeOf(parameters[index])};
  });
}

bool isCut(const Parameter &parameter, const TensorType &given) {
  const std::optional<Sharding> &sharding = parameter.sharding;
  return sharding && !(sharding->isStacked && parameter.type.admits(given.element, given.shape));
}

bool admits(const Parameter &parameter, const TensorType &given) {
  if (!isCut(parameter, given))
    return parameter.type.admits(given.element, given.shape);
  return wholeTypeOf(parameter).admits(given.element, given.shape);
}

Result<Tensor> loadFor(const Parameter &parameter, const Value &value, uint32_t rank) {
  std::optional<Shard> shard;
  if (parameter.sharding && isCut(parameter, value.type))
    shard.emplace(Shard{*parameter.sharding, rank});
  return value.load(shard).at(value.place);
}

} // namespace tegula::runtime
