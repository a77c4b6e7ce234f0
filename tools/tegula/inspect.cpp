// Describes a module. The sizes of a function are those of the module's first variant.
#include "runtime/base/output_file.h"
#include "runtime/io/write_results.h"
#include "runtime/module/disassemble.h"
#include "runtime/module/vmvx_code.h"
#include "tools/tegula/exchange_summary.h"
#include "tools/tegula/memory_summary.h"
#include "tools/tegula/options.h"
#include "tools/tegula/report.h"

#include <nlohmann/json.hpp>

namespace tegula::tool {
namespace {

using namespace runtime;
using Json = nlohmann::ordered_json;
/// One for each function.
using Summaries = std::vector<MemorySummary>;

constexpr size_t kMostTransientsShown = 8;

const format::ProgramT &programOf(const Module &module, size_t function) {
  return *module.metadata().variants.front()->programs[function];
}

/// The text of each kernel, or none if they are machine code.
std::vector<std::string> bytecodeOf(const Module &module, const format::VariantT &variant) {
  std::vector<std::string> texts;
  if (variant.architecture == format::vmvx::kArchitecture)
    for (const auto &kernel : variant.kernels)
      texts.push_back(disassembleVmvxKernel(module.codeOf(variant), kernel->entry_offset));
  return texts;
}

/// A module marks what is not known before a call with -1.
Json sizeAsJson(int64_t size) {
  return size < 0 ? Json() : Json(size);
}

Json shardingAsJson(const Sharding &sharding, const TensorType &shard) {
  return {{"whole_type", toString(shard.element, sharding.wholeShape(shard.shape))},
          {"parts", sharding.parts},
          {"held", sharding.held},
          {"stacked", sharding.isStacked}};
}

Json exchangesAsJson(const Module &module, size_t function) {
  Json list = Json::array();
  for (const auto &summary : summarizeExchanges(*module.metadata().variants.front(), function))
    list.push_back({{"name", summary.name},
                    {"kind", format::kExchangeNames[summary.exchange->kind]},
                    {"source", summary.exchange->name},
                    {"groups", summary.exchange->groups},
                    {"group_size", summary.exchange->group_size},
                    {"piece_bytes", sizeAsJson(summary.pieceBytes)},
                    {"sent_bytes", sizeAsJson(summary.sentBytes)},
                    {"in_loop", summary.isInLoop}});
  return list;
}

Json parametersAsJson(std::span<const Parameter> parameters) {
  Json list = Json::array();
  for (const auto &[type, name, donor, sharding] : parameters) {
    Json shape = Json::array();
    for (int64_t size : type.shape)
      shape.push_back(sizeAsJson(size));
    list.push_back({{"name", name.empty() ? Json() : Json(name)},
                    {"type", toString(type)},
                    {"element_type", infoOf(type.element).name},
                    {"shape", shape}});
    if (donor)
      list.back()["donor"] = *donor;
    if (sharding)
      list.back()["sharding"] = shardingAsJson(*sharding, type);
  }
  return list;
}

Json functionAsJson(const Module &module, size_t function, const MemorySummary &memory) {
  const Signature &signature = module.signatures()[function];
  const format::ProgramT &program = programOf(module, function);
  Json json = {{"name", signature.name},
               {"arguments", parametersAsJson(signature.arguments)},
               {"results", parametersAsJson(signature.results)},
               {"budget_bytes", sizeAsJson(program.budget_bytes)},
               {"peak_bytes", sizeAsJson(program.peak_bytes)},
               {"dispatches", countLaunches(program)},
               {"exchanges", exchangesAsJson(module, function)}};
  for (const MemorySummary::Part &part : memory.parts)
    json[std::string(part.key)] = sizeAsJson(part.sizeBytes);

  json["live_at_peak"] = Json::array();
  for (const format::Transient &transient : memory.liveAtPeak)
    json["live_at_peak"].push_back(
        {{"name", memory.nameOf(transient)}, {"size_bytes", transient.size_bytes()}});
  return json;
}

Json variantAsJson(const Module &module, const format::VariantT &variant, bool withPrograms) {
  Json json = {{"target", variant.target},     {"architecture", variant.architecture},
               {"features", variant.features}, {"code_bytes", module.codeOf(variant).size()},
               {"kernels", Json::array()},     {"schedules", Json::array()},
               {"states", Json::array()}};
  for (const auto &parameter : variant.parameters) {
    if (parameter->is_rank)
      continue;
    TensorType type{static_cast<ElementType>(parameter->element_type), parameter->shape};
    json["parameters"].push_back({{"name", parameter->name}, {"type", toString(type)}});
    if (std::optional<Sharding> sharding = shardingOf(*parameter))
      json["parameters"].back()["sharding"] = shardingAsJson(*sharding, type);
  }
  for (const auto &kernel : variant.kernels) {
    json["kernels"].push_back(kernel->name);
    json["schedules"].push_back(kernel->schedule);
  }
  for (const auto &state : variant.states)
    json["states"].push_back({{"name", state->name}, {"size_bytes", state->size_bytes}});
  for (size_t function = 0; withPrograms && function < variant.programs.size(); ++function)
    json["programs"].push_back(disassemble(variant, function));
  if (withPrograms)
    for (const std::string &text : bytecodeOf(module, variant))
      json["bytecode"].push_back(text);
  return json;
}

std::string moduleAsJson(const Module &module, const Summaries &memory, bool withPrograms) {
  Json json = {{"format_version", module.formatVersion()},
               {"producer", module.metadata().producer},
               {"file_bytes", module.fileBytes()},
               {"processes", module.processCount()},
               {"host_functions", hostFunctionsCalledBy(*module.metadata().variants.front())},
               {"functions", Json::array()}};
  for (size_t function = 0; function < module.signatures().size(); ++function)
    json["functions"].push_back(functionAsJson(module, function, memory[function]));
  for (const auto &variant : module.metadata().variants)
    json["variants"].push_back(variantAsJson(module, *variant, withPrograms));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string typeAsText(const Parameter &parameter) {
  const TensorType &type = parameter.type;
  if (!parameter.sharding)
    return toString(type);
  return concat(toString(type.element, parameter.sharding->wholeShape(type.shape)),
                parameter.sharding->isStacked ? ", in replicas of " : ", in shards of ",
                toString(type));
}

std::string parametersAsText(std::string_view role, std::span<const Parameter> parameters) {
  std::string text;
  for (size_t index = 0; index < parameters.size(); ++index)
    text += concat("  ", describeParameter(role, index, parameters[index]), ": ",
                   typeAsText(parameters[index]), "\n");
  return text;
}

std::string exchangesAsText(const Module &module, size_t function) {
  auto summaries = summarizeExchanges(*module.metadata().variants.front(), function);
  std::string text = summaries.empty() ? "" : concat("  exchanges: ", summaries.size(), "\n");
  for (const ExchangeSummary &summary : summaries) {
    const format::ExchangeT &exchange = *summary.exchange;
    text += concat("    ", summary.name, summary.isInLoop ? ", in a loop" : "", ": ",
                   counted(exchange.groups.size() / exchange.group_size, "group"), " of ",
                   exchange.group_size, ", pieces of ",
                   summary.pieceBytes < 0 ? "a dynamic size" : counted(summary.pieceBytes, "byte"),
                   exchange.name.empty() ? "" : "  ", exchange.name, "\n");
  }
  return text;
}

std::string memoryAsText(const format::ProgramT &program, const MemorySummary &memory) {
  std::string text = concat("  peak memory: ", sizeAsText(program.peak_bytes));
  if (program.budget_bytes >= 0)
    text += concat(", within a budget of ", sizeAsText(program.budget_bytes));
  text += "\n";
  for (const MemorySummary::Part &part : memory.parts)
    text += concat("    ", part.label, ": ", sizeAsText(part.sizeBytes), "\n");
  if (memory.liveAtPeak.empty() || program.transient_bytes < 0)
    return text;

  text += concat("  live at the peak, in ", memory.map->steps[memory.peakStep]->work, ":\n");
  size_t shown = std::min(memory.liveAtPeak.size(), kMostTransientsShown);
  for (const format::Transient &transient : std::span(memory.liveAtPeak).first(shown))
    text +=
        concat("    ", describeSize(transient.size_bytes()), "  ", memory.nameOf(transient), "\n");
  if (shown < memory.liveAtPeak.size())
    text += concat("    and ", memory.liveAtPeak.size() - shown, " more\n");
  return text;
}

std::string functionAsText(const Module &module, size_t function, const MemorySummary &memory) {
  const Signature &signature = module.signatures()[function];
  const format::ProgramT &program = programOf(module, function);
  std::string text = concat("\nfunction ", signature.name, "\n");
  text += parametersAsText("argument", signature.arguments);
  text += parametersAsText("result", signature.results);
  text += concat("  dispatches: ", countLaunches(program), "\n");
  return text + exchangesAsText(module, function) + memoryAsText(program, memory);
}

std::string variantAsText(const Module &module, const format::VariantT &variant,
                          bool withPrograms) {
  std::string text = concat("\nvariant ", variant.target, "\n  needs: ", variant.architecture);
  for (const std::string &feature : variant.features)
    text += " " + feature;
  text += concat("\n  code: ", counted(variant.kernels.size(), "kernel"), " in ",
                 describeSize(module.codeOf(variant).size()), "\n");

  for (const auto &kernel : variant.kernels)
    if (!kernel->schedule.empty())
      text += concat("    ", kernel->name, ": ", kernel->schedule, "\n");
  for (const auto &state : variant.states)
    text += concat("  state ", state->name, ": ", describeSize(state->size_bytes), "\n");
  for (size_t function = 0; withPrograms && function < variant.programs.size(); ++function)
    text += concat("\n  program ", module.signatures()[function].name, "\n",
                   disassemble(variant, function));
  if (withPrograms)
    for (size_t kernel = 0; const std::string &code : bytecodeOf(module, variant))
      text += concat("\n  kernel ", variant.kernels[kernel++]->name, "\n", code);
  return text;
}

std::string typesAsText(const std::vector<std::unique_ptr<format::ParameterT>> &tensors) {
  std::string text;
  for (const auto &tensor : tensors)
    text += concat(text.empty() ? "" : ", ",
                   toString(static_cast<ElementType>(tensor->element_type), tensor->shape));
  return concat("(", text, ")");
}

/// Calls that differ only in their attributes share a line.
std::string hostCallsAsText(const format::VariantT &variant) {
  std::string text;
  for (const auto &call : variant.host_calls) {
    std::string line = concat("  ", call->function, typesAsText(call->arguments), " -> ",
                              typesAsText(call->results), "\n");
    if (text.find(line) == std::string::npos)
      text += line;
  }
  return text.empty() ? "" : "\nhost functions\n" + text;
}

std::string moduleAsText(const Module &module, const Summaries &memory, bool withPrograms) {
  std::string text =
      concat("module of ", describeSize(module.fileBytes()), ", format version ",
             module.formatVersion(), ", written by ", module.metadata().producer, "\n");
  if (module.processCount() > 1)
    text += concat("for ", module.processCount(), " processes; memory is that of one\n");
  for (size_t function = 0; function < module.signatures().size(); ++function)
    text += functionAsText(module, function, memory[function]);
  text += hostCallsAsText(*module.metadata().variants.front());
  for (const auto &variant : module.metadata().variants)
    text += variantAsText(module, *variant, withPrograms);
  return text;
}

Status writeReport(const Module &module, const std::string &modulePath, const std::string &path) {
  std::string_view fileName = std::string_view(modulePath).substr(modulePath.rfind('/') + 1);
  TEGULA_ASSIGN(std::string page, reportOf(module, fileName));
  TEGULA_ASSIGN(OutputFile file, OutputFile::create(path));
  TEGULA_TRY(file.write(page));
  return file.commit();
}

} // namespace

Status inspect(const Options &options) {
  LoadOptions load{.checkWeights = !options.skipChecksums, .mapFile = true};
  TEGULA_ASSIGN(Module module, Module::fromPath(options.modulePath, load));
  for (size_t blob = 0; blob < module.blobs().size(); ++blob)
    if (module.isPassing(blob))
      TEGULA_TRY(module.pass(blob).at(options.modulePath));
  Summaries memory;
  for (size_t function = 0; function < module.signatures().size(); ++function) {
    TEGULA_ASSIGN(MemorySummary summary, MemorySummary::of(programOf(module, function)));
    memory.push_back(std::move(summary));
  }

  if (options.reportPath)
    TEGULA_TRY(writeReport(module, options.modulePath, *options.reportPath));
  if (options.reportPath == "-")
    return {};
  return print(options.json ? moduleAsJson(module, memory, options.disassemble)
                            : moduleAsText(module, memory, options.disassemble));
}

} // namespace tegula::tool
