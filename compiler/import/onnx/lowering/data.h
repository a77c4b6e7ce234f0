// What flows between nodes: tensors, sequences, and optionals of either.
//
// Branches and loops carry only tensors. So the values that meet there agree on a *form*, the
// simplest that can stand for each of them, and are taken apart into its tensors. A list that keeps
// its length stays a list, and an optional that is always there needs no flag.
#pragma once

#include "compiler/import/onnx/lowering/sequence.h"

#include <optional>

namespace tegula::onnx {

/// Has a tensor, or a sequence, or neither: an empty optional is like an absent input.
struct Datum {
  Tensor tensor = {};
  std::optional<Sequence> sequence = std::nullopt;
  /// A boolean of rank 0, for an optional of which only the running program knows.
  Tensor isPresent = {};

  bool hasContent() const { return tensor.value || sequence; }
  bool isTensor() const { return tensor.value && !isPresent.value; }
  /// For messages, as "a sequence".
  llvm::StringRef kind() const;
};

using Data = std::vector<Datum>;

Data asData(llvm::ArrayRef<Tensor> tensors);
/// Requires each to be a tensor. `what` names one of them.
Tensors asTensors(GraphBuilder &builder, llvm::ArrayRef<Datum> data, const llvm::Twine &what);

/// `chooseBetween` and `iterate` of builder/loops.h. Both give nothing after a failure.
Data chooseData(GraphBuilder &builder, Scalar condition, llvm::function_ref<Data(bool)> branch);
Data iterateData(GraphBuilder &builder, std::optional<Size> count, const Data &state,
                 llvm::function_ref<Data(Size, const Data &)> step, bool isConditional = false);

} // namespace tegula::onnx
