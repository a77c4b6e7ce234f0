// What `run` and `bench` have in common: everything before the call, and everything after it.
#pragma once

#include "runtime/api/session.h"
#include "runtime/io/tensor.h"
#include "tools/tegula/options.h"
#include "tools/tegula/processes.h"

namespace tegula::tool {

using Results = std::span<const runtime::TensorView>;

class Invocation {
public:
  /// Loads the module, compiling it first if it is a model, and gives `work` an invocation of it.
  /// With several processes, `work` must fail in all or none, except in its last step.
  static Status carryOut(const Options &options, Status (*work)(const Options &, Invocation &));

  /// Reads and checks all values. `options` must outlive the invocation.
  static Result<Invocation> prepare(const Options &options, runtime::Module module,
                                    const Processes &processes = {});

  /// Each call writes its results to the memory of the one before. A donated argument is updated in
  /// place, so the next call takes in the result.
  Result<Results> call() { return session_.call(function_, argumentViews_, destinations_); }

  /// On a GPU, later calls find their arguments there and leave their results there, which then
  /// cannot be delivered. The invocation must not be moved afterwards.
  Status stayOnDevice();

  /// Prints the start of each result.
  Status show(Results results, uint64_t mostElements) const;
  /// Writes the results to the outputs and compares them with the expected ones, where given.
  Status deliver(Results results) const;

  [[nodiscard]] const runtime::Signature &signature() const {
    return session_.module().signatures()[function_];
  }
  [[nodiscard]] size_t function() const { return function_; }
  [[nodiscard]] runtime::Session &session() { return session_; }
  [[nodiscard]] const Processes &processes() const { return processes_; }

private:
  Invocation(const Options &options, Processes processes, runtime::Session session, size_t function)
      : options_(&options), processes_(std::move(processes)), session_(std::move(session)),
        function_(function) {}

  Status setUp();
  Status checkSameValues() const;
  Status readArguments();
  Status donateArguments();
  Status readExpectedResults();
  Status checkOutputs() const;

  const Options *options_;
  Processes processes_;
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
