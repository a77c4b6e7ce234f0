#include "tools/iree/calls.h"

#include "runtime/base/memory_use.h"
#include "runtime/base/topology.h"
#include "runtime/io/tensor_text.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

namespace tegula::iree {
namespace {

using namespace runtime;
using format::ElementKind;
using Tokens = std::vector<std::string>;

constexpr auto kCallFlags = std::to_array<FlagSpec>({
    {"module module_file", "FILE",
     "What iree-compile or tegula compile wrote; - is standard input"},
    {"module_mode", "MODE", "preload to read the module, or mmap to map it"},
    {"function entry_function", "NAME", "The function to call"},
    {"input function_input", "VALUE", "The next argument, as 2x2xf32=1,2,3,4 or @file.npy"},
    {"output", "DEST", "Where the next result goes: @file.npy, +file.npy, - or nothing"},
    {"output_max_element_count print_max_element_count", "N", "How much of a result to print"},
    {"expected_output", "VALUE", "What the next result should be, or (ignored)"},
    {"expected_f16_threshold", "X", "The absolute tolerance for f16; 0.001 by default"},
    {"expected_bf16_threshold", "X", "For bf16; 0.01"},
    {"expected_f32_threshold", "X", "For f32; 0.0001"},
    {"expected_f64_threshold", "X", "For f64; 0.0001"},
    {"expected_rtol", "X", "The relative tolerance; 0.00001"},
    {"equality_mode", "MODE", "approximate, or exact for equal bytes"},
    {"parameters", "[SCOPE=]FILE", "External parameters"},
    {"device driver", "DEVICE", "local-task, local-sync for one thread, cuda or vulkan"},
    {"task_topology_group_count", "N", "How many threads to use"},
    {"task_topology_max_group_count", "N", "How many at most"},
    {"task_topology_cpu_ids", "LIST", "The CPUs to pin threads to"},
    {"print_statistics", "", "Print how much memory was used"},
});

constexpr std::string_view kIdleFlags =
    "cuda_allow_inline_execution cuda_async_allocations cuda_default_index_from_mpi cuda_tracing= "
    "cuda_use_streams device_allocator= device_lead_allocator= parameter_mode= "
    "task_abort_on_failure task_topology_distribution= task_topology_favor= task_topology_mode= "
    "task_topology_nodes= task_topology_performance_level= task_worker_local_memory= "
    "task_worker_spin_us= task_worker_stack_size= vulkan_buffer_device_addresses "
    "vulkan_debug_utils "
    "vulkan_debug_verbosity= vulkan_dedicated_compute_queue vulkan_dispatch_abi= "
    "vulkan_robust_buffer_access vulkan_sparse_binding vulkan_sparse_residency vulkan_tracing "
    "vulkan_validation_layers ";

/// The part of DRIVER://PATH before the colon.
std::string driverOf(const Flags &flags) {
  std::string device = flags.value("device").value_or("local-task");
  return device.substr(0, device.find(':'));
}

Status addThreads(const Flags &flags, Tokens &tokens) {
  TEGULA_ASSIGN(uint64_t count, flags.count("task_topology_group_count", 0));
  TEGULA_ASSIGN(uint64_t mostCount, flags.count("task_topology_max_group_count", 0));
  Tokens cpus = flags.items("task_topology_cpu_ids");
  if (count == 0 && cpus.empty() && mostCount != 0)
    count = std::min<uint64_t>(mostCount, usableCoreCount(allowedCpus()));

  if (count != 0)
    tokens.push_back(concat("--threads=", count));
  for (const std::string &cpu : cpus)
    tokens.push_back("--cpus=" + cpu);
  return {};
}

Status addDevice(const Flags &flags, Tokens &tokens) {
  std::string driver = driverOf(flags);
  if (driver == "local-task") {
    tokens.emplace_back("--device=cpu");
    return addThreads(flags, tokens);
  }
  if (driver == "local-sync") {
    tokens.insert(tokens.end(), {"--device=cpu", "--threads=1"});
    return {};
  }
  if (driver != "cuda" && driver != "vulkan")
    return badInput("--device: expected local-task, local-sync, cuda or vulkan, got '", driver,
                    "'");

  std::string device = flags.value("device").value_or("");
  std::vector<std::string_view> parts = split(device, ":/");
  tokens.push_back(concat("--device=", driver, parts.size() > 1 ? concat(":", parts[1]) : ""));
  return {};
}

/// Tegula finds a parameter by its name alone.
std::string withoutScope(const std::string &token) {
  std::error_code ignored;
  return std::filesystem::exists(token, ignored) ? token : token.substr(token.find('=') + 1);
}

bool isInteger(const format::ElementInfo &info) {
  return info.kind != ElementKind::Float && info.kind != ElementKind::Complex;
}

std::string translateValue(const std::string &token, ElementType wanted) {
  const format::ElementInfo &info = infoOf(wanted);
  size_t equals = std::min(token.find('='), token.size());
  Result<TensorType> type = parseTensorType(std::string_view(token).substr(0, equals));
  if (!type.ok())
    return token.find_first_of("x=@") == std::string::npos ? concat(info.name, "=", token) : token;

  const format::ElementInfo &given = infoOf(type->element);
  bool isAlike = given.bits == info.bits || (wanted == ElementType::I1 && given.bits == 8);
  if (isInteger(info) && given.kind == ElementKind::Signed && isAlike)
    return toString(wanted, type->shape) + token.substr(equals);
  return token;
}

} // namespace

Syntax makeCallSyntax(std::string_view usage) {
  return {usage, {kCallFlags.begin(), kCallFlags.end()}, std::string(kIdleFlags)};
}

Result<tool::Options> optionsFor(const Flags &flags) {
  Tokens modules = flags.values("module");
  if (modules.size() != 1)
    return badInput("expected one --module=FILE, got ", modules.size());
  if (!flags.positionals().empty())
    return badInput("expected only flags, got '", flags.positionals().front(), "'");

  Tokens tokens = {"run"};
  TEGULA_TRY(addDevice(flags, tokens));
  if (std::string mode = flags.value("module_mode").value_or("preload"); mode == "mmap")
    tokens.emplace_back("--map");
  else if (mode != "preload")
    return badInput("--module_mode: expected preload or mmap, got '", mode, "'");
  if (std::string function = flags.value("function").value_or(""); !function.empty())
    tokens.push_back("--function=" + function);
  for (const std::string &token : flags.values("parameters"))
    tokens.push_back("--parameters=" + withoutScope(token));
  tokens.insert(tokens.end(), {"--", modules.front()});
  return tool::parseOptions(tokens);
}

Result<tool::Invocation> prepareCall(const Flags &flags, Module module, tool::Options &options) {
  if (uint32_t count = module.processCount(); count > 1)
    return badInput("the module is for ", count, " processes; run it with `mpiexec -n ", count,
                    " tegula run`, or `tegula bench`");
  TEGULA_ASSIGN(size_t function, module.findFunction(options.function));
  options.inputs = translateValues(flags.values("input"), module.signatures()[function].arguments);

  // IREE lets a module ignore its parameters.
  auto hasParameters = [](const auto &variant) { return needsParameterFiles(*variant); };
  if (std::ranges::none_of(module.metadata().variants, hasParameters)) {
    for (const std::string &path : std::exchange(options.parameterFiles, {}))
      TEGULA_TRY(InputFile::open(path).status());
  }
  return tool::Invocation::prepare(options, std::move(module));
}

Tokens translateValues(Tokens tokens, std::span<const Parameter> parameters) {
  // After a token for many values, there is no telling which parameter a token is for.
  for (size_t index = 0;
       index < std::min(tokens.size(), parameters.size()) && !tokens[index].starts_with('*');
       ++index)
    if (!tokens[index].starts_with('+'))
      tokens[index] = translateValue(tokens[index], parameters[index].type.element);
  return tokens;
}

void printStatistics(const Flags &flags) {
  if (!flags.isOn("print_statistics"))
    return;
  std::fprintf(stderr, "Device: %s\n[[ iree_hal_allocator_t memory statistics ]]\n",
               driverOf(flags).c_str());
  bool isOnCpu = driverOf(flags).starts_with("local");
  MemoryUse host = isOnCpu ? MemoryUse() : memoryUse(Side::Host);
  MemoryUse device = memoryUse(isOnCpu ? Side::Host : Side::Device);
  for (auto [name, use] : {std::pair("HOST_LOCAL", host), {"DEVICE_LOCAL", device}})
    std::fprintf(stderr, "%12s: %12zuB peak / %12zuB allocated / %12zuB freed / %12zuB live\n",
                 name, use.peakBytes, use.allocatedBytes, use.freedBytes, use.liveBytes());
  std::fputs("\n", stderr);
}

} // namespace tegula::iree
