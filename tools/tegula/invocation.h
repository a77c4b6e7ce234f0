// What `run` and `bench` have in common: everything before the call, and everything after it.
#pragma once

#include "runtime/api/session.h"
#include "runtime/io/tensor.h"
#include "tools/tegula/options.h"

namespace tegula::tool {

using Results = std::span<const runtime::TensorView>;

class Invocation {
public:
  /// Loads the module, compiling it first if it is a model, and reads and checks all values.
  /// `options` must outlive the invocation.
  static Result<Invocation> prepare(const Options &options);
  static Result<Invocation> prepare(const Options &options, runtime::Module module);

  /// Each call writes its results to the memory of the one before. A donated argument is updated in
  /// place, so the next call takes in the result.
  Result<Results> call() { return session_.call(function_, argumentViews_, destinations_); }

  /// On a GPU, later calls find their arguments there and leave their results there, which then
  /// cannot be delivered. The invocation must not be moved afterwards.
  Status stayOnDevice();

  /// Writes the results to the outputs and compares them with the expected ones, where given.
  Status deliver(Results results) const;

  [[nodiscard]] const runtime::Signature &signature() const {
    return session_.module().signatures()[function_];
  }
  [[nodiscard]] size_t function() const { return function_; }
  [[nodiscard]] runtime::Session &session() { return session_; }

private:
  Invocation(const Options &options, runtime::Session session, size_t function)
      : options_(&options), session_(std::move(session)), function_(function) {}

  Status readArguments();
  Status donateArguments();
  Status readExpectedResults();
  Status checkOutputs() const;

  const Options *options_;
  runtime::Session session_;
  size_t function_;
  std::vector<runtime::Tensor> arguments_;
  std::vector<runtime::TensorView> argumentViews_;
  std::vector<runtime::Destination> destinations_;
  std::vector<runtime::Tensor> expectedResults_;
  std::vector<runtime::Memory> deviceArguments_;
  std::vector<runtime::Memory> deviceResults_;
};

} // namespace tegula::tool
