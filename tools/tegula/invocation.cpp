#include "tools/tegula/invocation.h"

#include "format/preamble.h"
#include "runtime/api/whole_values.h"
#include "runtime/base/topology.h"
#include "tools/tegula/compiler_process.h"
#include "tools/tegula/whole_results.h"

namespace tegula::tool {
namespace {

using namespace runtime;

/// A file that starts almost like a module is a damaged one, and one with no content is neither.
/// Anything else is for the compiler to judge.
bool isMeantAsModule(Bytes content) {
  constexpr size_t kTellingBytes = 4;
  std::string_view magic = textOf(std::as_bytes(std::span(format::kMagic)));
  std::string_view start = textOf(content).substr(0, magic.size());

  size_t matchCount = 0;
  for (size_t index = 0; index < start.size(); ++index)
    matchCount += start[index] == magic[index] ? 1 : 0;
  return matchCount >= std::min(kTellingBytes, start.size());
}

Result<Module> loadOrCompile(const Options &options) {
  LoadOptions load{.checkWeights = !options.skipChecksums, .mapFile = options.mapModule};
  TEGULA_ASSIGN(InputFile file, Module::openFile(options.modulePath, load));
  if (isMeantAsModule(file.bytes()))
    return Module::fromFile(std::move(file), load).at(options.modulePath);

  const std::string &device = options.device.kind;
  std::string target = device == "cuda" ? "cuda:sm_80" : device == "vulkan" ? device : "host";
  TEGULA_ASSIGN(InputFile compiled,
                compileModel(options.modulePath, file.bytes(), target, options.parameterFiles));
  return Module::fromFile(std::move(compiled), {.checkWeights = false});
}

Status checkCount(const Signature &signature, size_t expected, size_t got, std::string_view noun) {
  if (got == expected)
    return {};
  return badInput("function ", signature.name, ": expected ", counted(expected, noun), ", got ",
                  got);
}

/// A parameter that its file lacks stays an argument, and this is where the user learns of it.
std::string namesOf(std::span<const Parameter> arguments) {
  constexpr size_t kMostShown = 8;
  std::string names;
  for (const Parameter &argument : arguments.first(std::min(arguments.size(), kMostShown)))
    if (!argument.name.empty())
      names += concat(names.empty() ? "; it takes " : ", ", argument.name);
  return !names.empty() && arguments.size() > kMostShown ? names + ", ..." : names;
}

/// A launcher gives its standard input to the first process, and the others would wait for ever.
Status refuseStandardInput(const Options &options) {
  auto isStandardInput = [](std::string_view path) {
    return path == "-" || path == "/dev/stdin" || path == "/dev/fd/0";
  };
  auto readsIt = [&](std::string_view token) {
    size_t mark = token.find_first_of("+*") == 0 ? 0 : token.find('@');
    return mark != std::string_view::npos && isStandardInput(token.substr(mark + 1));
  };
  if (std::ranges::any_of(options.parameterFiles, isStandardInput) ||
      std::ranges::any_of(options.inputs, readsIt) ||
      std::ranges::any_of(options.expectedOutputs, readsIt))
    return badInput("standard input reaches only one of several processes; give them a file");
  return {};
}

Result<size_t> findFunction(const Options &options, const Module &module) {
  if (module.processCount() > 1)
    TEGULA_TRY(refuseStandardInput(options));
  TEGULA_ASSIGN(size_t function, module.findFunction(options.function));
  for (const std::string &path : options.hostLibraries)
    TEGULA_TRY(loadHostLibrary(path));
  return function;
}

/// All that decides which steps the processes take together.
std::string describeSteps(const Options &options, const Signature &signature) {
  return concat(options.command == Command::Bench ? "times " : "runs ", signature.name,
                options.profile ? " with a profile" : "", options.tracePath ? " with a trace" : "",
                " for ", counted(options.outputs.size(), "output"),
                options.expectedOutputs.empty() ? "" : " and compares");
}

} // namespace

Status Invocation::carryOut(const Options &options, Status (*work)(const Options &, Invocation &)) {
  Result<Module> module = loadOrCompile(options);
  if (!module.ok())
    return failAlone(module.status());
  TEGULA_ASSIGN(Processes processes, Processes::of(*module));

  Result<Invocation> invocation = prepare(options, std::move(*module), processes);
  return processes.conclude(invocation.ok() ? work(options, *invocation) : invocation.status());
}

Result<Invocation> Invocation::prepare(const Options &options, Module module,
                                       const Processes &processes) {
  Result<size_t> function = findFunction(options, module);
  TEGULA_TRY(processes.agree(function.status()));

  DeviceOptions device{.name = options.device, .communicator = processes.communicator()};
  TEGULA_ASSIGN(auto executable,
                Executable::load(std::move(module), options.parameterFiles, options.cpu, device));
  TEGULA_ASSIGN(Session session, Session::create(executable, options.cpu));

  Invocation invocation(options, processes, std::move(session), *function);
  TEGULA_TRY(processes.agree(invocation.setUp()));
  TEGULA_TRY(processes.checkSame(describeSteps(options, invocation.signature())));
  TEGULA_TRY(invocation.checkSameValues());
  return invocation;
}

Status Invocation::setUp() {
  if (options_->seed)
    session_.seed(*options_->seed);
  if (!options_->cpu.cpus.empty())
    TEGULA_TRY(pinThread(pthread_self(), options_->cpu.cpus.front()));

  TEGULA_TRY(readArguments());
  TEGULA_TRY(checkOutputs());
  return readExpectedResults();
}

/// Each machine may have its own files, and a signature leaves dynamic sizes to them.
Status Invocation::checkSameValues() const {
  auto check = [&](std::string_view role, std::span<const Parameter> parameters,
                   std::span<const Tensor> tensors) -> Status {
    for (size_t index = 0; index < tensors.size(); ++index)
      if (TensorView shard = tensors[index].view(); !parameters[index].type.isStatic())
        TEGULA_TRY(processes_.checkSame("has " + toString(shard.element, shard.shape))
                       .at(describeParameter(role, index, parameters[index])));
    return {};
  };
  TEGULA_TRY(check("argument", signature().arguments, arguments_));
  return check("expected output", signature().results, expectedResults_);
}

Status Invocation::readArguments() {
  std::span<const Parameter> parameters = signature().arguments;
  TEGULA_ASSIGN(std::vector<Value> values, findValuesFor(parameters, "argument", options_->inputs));
  if (Status status = checkCount(signature(), parameters.size(), values.size(), "input");
      !status.ok())
    return badInput(status.message(), namesOf(parameters));

  for (size_t index = 0; index < values.size(); ++index)
    if (!admits(parameters[index], values[index].type))
      return badInput(values[index].place, ": expected ", toString(wholeTypeOf(parameters[index])),
                      ", got ", toString(values[index].type));

  for (size_t index = 0; index < values.size(); ++index) {
    TEGULA_ASSIGN(Tensor tensor, loadFor(parameters[index], values[index], processes_.rank()));
    arguments_.push_back(std::move(tensor));
  }
  TEGULA_TRY(donateArguments());
  for (const Tensor &argument : arguments_)
    argumentViews_.push_back(argument.view());
  return {};
}

Status Invocation::donateArguments() {
  std::span<const Parameter> results = signature().results;
  for (size_t index = 0; index < results.size(); ++index) {
    if (std::optional<size_t> donor = results[index].donor) {
      destinations_.resize(results.size());
      TEGULA_ASSIGN(destinations_[index], arguments_[*donor].writableBytes());
    }
  }
  return {};
}

Status Invocation::stayOnDevice() {
  Gpu *gpu = session_.home();
  if (!gpu)
    return {};
  session_.releaseStandIns();
  for (TensorView &argument : argumentViews_) {
    TEGULA_ASSIGN(Memory memory, Memory::allocate(argument.bytes().size(), gpu));
    TEGULA_TRY(gpu->upload(memory.bytes(), argument.bytes()));
    argument.data = deviceArguments_.emplace_back(std::move(memory)).data();
  }
  for (size_t index = 0; index < destinations_.size(); ++index)
    if (std::optional<size_t> donor = signature().results[index].donor)
      destinations_[index] = deviceArguments_[*donor].bytes();

  auto place = [](void *context, size_t result, size_t sizeBytes) -> void * {
    auto &self = *static_cast<Invocation *>(context);
    Memory &memory = self.deviceResults_[result];
    Status status = memory.reserve(std::max<size_t>(sizeBytes, 1), self.session_.home());
    return status.ok() ? memory.data() : nullptr;
  };
  deviceResults_.resize(signature().results.size());
  session_.setResultAllocator({place, this});
  return {};
}

Status Invocation::checkOutputs() const {
  std::span<const std::string> tokens = options_->outputs;
  for (size_t index = 0; index < tokens.size(); ++index)
    TEGULA_TRY(checkOutputToken(tokens[index]).at(concat("output ", index)));
  return tokens.empty()
             ? Status()
             : checkCount(signature(), signature().results.size(), tokens.size(), "output");
}

Status Invocation::readExpectedResults() {
  if (options_->expectedOutputs.empty())
    return {};
  std::span<const Parameter> parameters = signature().results;
  TEGULA_ASSIGN(std::vector<Value> values,
                findValuesFor(parameters, "expected output", options_->expectedOutputs));
  TEGULA_TRY(checkCount(signature(), parameters.size(), values.size(), "expected output"));

  for (size_t index = 0; index < values.size(); ++index) {
    const Value &value = values[index];
    const Parameter &result = parameters[index];
    bool isUneven = result.sharding && isCut(result, value.type) &&
                    !result.sharding->shardShape(value.type.shape).ok();
    if (!admits(result, value.type) || isUneven)
      return {StatusCode::ComparisonFailed,
              concat(describeParameter("result", index, result), ": expected ",
                     toString(value.type), ", got ", toString(wholeTypeOf(result)),
                     admits(result, value.type) ? " in equal shards" : "")};
    TEGULA_ASSIGN(Tensor tensor, loadFor(result, value, processes_.rank()));
    expectedResults_.push_back(std::move(tensor));
  }
  return {};
}

Status Invocation::show(Results results, uint64_t mostElements) const {
  TEGULA_ASSIGN(WholeResults whole, WholeResults::of(processes_, signature().results, results));
  return whole.read([&](std::span<const ResultStream> streams) {
    for (size_t index = 0; index < streams.size(); ++index)
      TEGULA_TRY(printResult(index, streams[index], mostElements));
    return Status();
  });
}

Status Invocation::deliver(Results results) const {
  TEGULA_ASSIGN(WholeResults whole, WholeResults::of(processes_, signature().results, results));
  if (!options_->outputs.empty())
    TEGULA_TRY(whole.read([&](std::span<const ResultStream> streams) {
      return writeResults(streams, options_->outputs);
    }));

  std::string differences;
  for (size_t index = 0; index < expectedResults_.size(); ++index) {
    Status status = whole.compare(index, expectedResults_[index].view(), options_->tolerance)
                        .at(describeParameter("result", index, signature().results[index]));
    if (status.code() == StatusCode::ComparisonFailed)
      differences += concat(differences.empty() ? "" : "\n", status.message());
    else
      TEGULA_TRY(status);
  }
  return differences.empty() ? Status() : Status(StatusCode::ComparisonFailed, differences);
}

} // namespace tegula::tool
