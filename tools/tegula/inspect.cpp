// Describes a module. The sizes of a function are those of the module's first variant.
#include "runtime/io/write_results.h"
#include "runtime/module/disassemble.h"
#include "tools/tegula/commands.h"

#include <nlohmann/json.hpp>

namespace tegula::tool {
namespace {

using namespace runtime;
using Json = nlohmann::ordered_json;

const format::ProgramT &programOf(const Module &module, size_t function) {
  return *module.metadata().variants.front()->programs[function];
}

size_t codeBytesOf(const Module &module, const format::VariantT &variant) {
  return variant.code_blob < 0 ? 0 : module.blob(variant.code_blob).size();
}

/// A module marks what is not known before a call with -1.
Json sizeAsJson(int64_t size) {
  return size < 0 ? Json() : Json(size);
}
std::string sizeAsText(int64_t size) {
  return size < 0 ? "unbounded" : describeSize(size);
}

Json parametersAsJson(std::span<const Parameter> parameters) {
  Json list = Json::array();
  for (const auto &[type, name] : parameters) {
    Json shape = Json::array();
    for (int64_t size : type.shape)
      shape.push_back(sizeAsJson(size));
    list.push_back({{"name", name.empty() ? Json() : Json(name)},
                    {"type", toString(type)},
                    {"element_type", infoOf(type.element).name},
                    {"shape", shape}});
  }
  return list;
}

Json functionAsJson(const Module &module, size_t function) {
  const Signature &signature = module.signatures()[function];
  const format::ProgramT &program = programOf(module, function);
  return {{"name", signature.name},
          {"arguments", parametersAsJson(signature.arguments)},
          {"results", parametersAsJson(signature.results)},
          {"transient_bytes", sizeAsJson(program.transient_bytes)},
          {"peak_bytes", sizeAsJson(program.peak_bytes)},
          {"dispatches", countLaunches(program)}};
}

Json variantAsJson(const Module &module, const format::VariantT &variant, bool withPrograms) {
  Json json = {{"target", variant.target},     {"architecture", variant.architecture},
               {"features", variant.features}, {"code_bytes", codeBytesOf(module, variant)},
               {"kernels", Json::array()},     {"states", Json::array()}};
  for (const auto &kernel : variant.kernels)
    json["kernels"].push_back(kernel->name);
  for (const auto &state : variant.states)
    json["states"].push_back({{"name", state->name}, {"size_bytes", state->size_bytes}});
  for (size_t function = 0; withPrograms && function < variant.programs.size(); ++function)
    json["programs"].push_back(disassemble(variant, function));
  return json;
}

std::string moduleAsJson(const Module &module, bool withPrograms) {
  Json json = {{"format_version", module.formatVersion()},
               {"producer", module.metadata().producer},
               {"file_bytes", module.fileBytes()},
               {"functions", Json::array()}};
  for (size_t function = 0; function < module.signatures().size(); ++function)
    json["functions"].push_back(functionAsJson(module, function));
  for (const auto &variant : module.metadata().variants)
    json["variants"].push_back(variantAsJson(module, *variant, withPrograms));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string parametersAsText(std::string_view role, std::span<const Parameter> parameters) {
  std::string text;
  for (size_t index = 0; index < parameters.size(); ++index)
    text += concat("  ", describeParameter(role, index, parameters[index]), ": ",
                   toString(parameters[index].type), "\n");
  return text;
}

std::string functionAsText(const Module &module, size_t function) {
  const Signature &signature = module.signatures()[function];
  const format::ProgramT &program = programOf(module, function);
  std::string text = concat("\nfunction ", signature.name, "\n");
  text += parametersAsText("argument", signature.arguments);
  text += parametersAsText("result", signature.results);
  text += concat("  dispatches: ", countLaunches(program), "\n");
  text += concat("  transients: ", sizeAsText(program.transient_bytes), "\n");
  text += concat("  peak memory: ", sizeAsText(program.peak_bytes), "\n");
  return text;
}

std::string variantAsText(const Module &module, const format::VariantT &variant,
                          bool withPrograms) {
  std::string text = concat("\nvariant ", variant.target, "\n  needs: ", variant.architecture);
  for (const std::string &feature : variant.features)
    text += " " + feature;
  text += concat("\n  code: ", counted(variant.kernels.size(), "kernel"), " in ",
                 describeSize(codeBytesOf(module, variant)), "\n");

  for (const auto &state : variant.states)
    text += concat("  state ", state->name, ": ", describeSize(state->size_bytes), "\n");
  for (size_t function = 0; withPrograms && function < variant.programs.size(); ++function)
    text += concat("\n  program ", module.signatures()[function].name, "\n",
                   disassemble(variant, function));
  return text;
}

std::string moduleAsText(const Module &module, bool withPrograms) {
  std::string text =
      concat("module of ", describeSize(module.fileBytes()), ", format version ",
             module.formatVersion(), ", written by ", module.metadata().producer, "\n");
  for (size_t function = 0; function < module.signatures().size(); ++function)
    text += functionAsText(module, function);
  for (const auto &variant : module.metadata().variants)
    text += variantAsText(module, *variant, withPrograms);
  return text;
}

} // namespace

Status inspect(const Options &options) {
  TEGULA_ASSIGN(Module module,
                Module::fromPath(options.modulePath, {.checkWeights = !options.skipChecksums}));
  return print(options.json ? moduleAsJson(module, options.disassemble)
                            : moduleAsText(module, options.disassemble));
}

} // namespace tegula::tool
