// RNN, GRU and LSTM: a host loop over time, around a few loop nests.
//
// What does not depend on the state, the product of all inputs with their weights, is done once
// before the loop.
#pragma once

#include "compiler/import/builder/operations.h"

#include <functional>

namespace tegula::layers {

using namespace building;

/// One direction of one layer. Its tensors have one float type, and sizes that the caller checked.
struct Recurrence {
  /// The place of each gate among the rows of the weights and biases. A plain cell has one gate. A
  /// GRU has update, reset and candidate. An LSTM has input, output, forget and candidate.
  Dimensions gates;
  /// For the gates, the candidate, and an LSTM's memory on its way out.
  llvm::SmallVector<std::function<Scalar(Scalar)>, 3> activations;
  /// Both are (gates * hidden, features).
  Tensor inputWeights = {};
  Tensor stateWeights = {};
  /// The rest may be absent.
  Tensor inputBias = {};
  Tensor stateBias = {};
  /// An LSTM's weights of its memory for the first three gates, and a matrix for its output.
  Tensor peepholes = {};
  Tensor projection = {};
  /// For each member of the batch. A sequence that has ended keeps its state, and gives zeros.
  Tensor lengths = {};
  bool isBackward = false;
  /// Whether a GRU resets after the product with its state. If not, the candidate's rows are last.
  bool resetsLast = false;
  /// Whether an LSTM forgets as much as it lets in.
  bool isCoupled = false;
};

/// `inputs` are (time, batch, features). The state is the output, and for an LSTM then the memory.
/// Gives the last state, then the outputs of all times.
Tensors recur(GraphBuilder &builder, const Recurrence &layer, const Tensor &inputs,
              const Tensors &initial);

} // namespace tegula::layers
