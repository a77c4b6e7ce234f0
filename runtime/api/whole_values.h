// The values that a command is given for arguments and results. They are whole arrays, of which
// each process takes its shard.
#pragma once

#include "runtime/io/read_values.h"
#include "runtime/module/module.h"

namespace tegula::runtime {

TensorType wholeTypeOf(const Parameter &parameter);

/// `role` is what messages call each, such as "argument". There may be too few or too many.
Result<std::vector<Value>> findValuesFor(std::span<const Parameter> parameters,
                                         std::string_view role,
                                         std::span<const std::string> tokens);

/// Whether each process takes only a shard of a value. One with the rank of a single replica is for
/// all of them.
bool isCut(const Parameter &parameter, const TensorType &given);
bool admits(const Parameter &parameter, const TensorType &given);

Result<Tensor> loadFor(const Parameter &parameter, const Value &value, uint32_t rank);

} // namespace tegula::runtime
