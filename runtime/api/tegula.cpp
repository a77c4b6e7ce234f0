#include "runtime/api/tegula.h"

#include "format/preamble.h"
#include "runtime/api/host_functions.h"
#include "runtime/api/session.h"
#include "runtime/processes/mpi.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

using namespace tegula;
using namespace tegula::runtime;

static_assert(TEGULA_I1 == static_cast<int>(ElementType::I1));
static_assert(TEGULA_COMPLEX_F64 == static_cast<int>(ElementType::ComplexF64));
static_assert(TEGULA_CANCELLED == static_cast<int>(StatusCode::Cancelled));
static_assert(TEGULA_DYNAMIC_SIZE == format::kDynamicSize);

// NOLINTBEGIN(readability-identifier-naming): the C API's names.

struct tegula_module {
  std::shared_ptr<const Executable> executable;
  /// The signatures as C structures, and the lists that those point to.
  std::vector<tegula_signature> signatures;
  std::vector<std::vector<tegula_parameter>> parameterLists;
  std::map<const tegula_parameter *, tegula_shard> shards;
  std::vector<std::vector<int64_t>> shardLists;
};

struct tegula_device_memory {
  std::shared_ptr<Gpu> gpu;
  Memory memory;
};

struct tegula_session {
  Session session;
  /// Kept between calls, so that a call allocates nothing.
  std::vector<TensorView> arguments = {};
  std::vector<Destination> destinations = {};
  std::atomic<bool> isInCall = false;
};

// NOLINTEND(readability-identifier-naming)

namespace {

std::string &lastError() {
  thread_local std::string message;
  return message;
}

tegula_status report(const Status &status) {
  if (!status.ok())
    lastError() = status.message();
  return static_cast<tegula_status>(status.code());
}

/// A caller built against an earlier header passes a shorter structure, whose missing options are
/// zero. One built against a later header may pass a longer one if it leaves the new options zero.
template <typename Options>
Result<Options> readOptions(const Options *given) {
  Options options{};
  if (!given)
    return options;
  if (given->struct_size < sizeof(given->struct_size))
    return badInput("struct_size is not set in the options");

  Bytes bytes(reinterpret_cast<const std::byte *>(given), given->struct_size);
  size_t knownBytes = std::min(bytes.size(), sizeof(Options));
  if (textOf(bytes).find_first_not_of('\0', knownBytes) != std::string_view::npos)
    return badInput("an option is set that this release of Tegula does not know");
  std::memcpy(&options, given, knownBytes);
  return options;
}

struct ModuleOptions {
  LoadOptions load;
  std::vector<std::string> parameterPaths;
  DeviceOptions device = {};
  HostFinder finder = {};
};

Result<ModuleOptions> readModuleOptions(const tegula_module_options *given) {
  TEGULA_ASSIGN(tegula_module_options options, readOptions(given));
  ModuleOptions read{{.checkWeights = !options.skip_weight_checksums, .mapFile = options.map_file},
                     {}};
  for (size_t index = 0; index < options.parameter_path_count; ++index) {
    if (!options.parameter_paths || !options.parameter_paths[index])
      return badInput("the path of parameter file ", index, " is NULL");
    read.parameterPaths.emplace_back(options.parameter_paths[index]);
  }
  read.finder = {options.find_host_function, options.host_context};
  if (options.device) {
    TEGULA_ASSIGN(read.device.name, DeviceName::parse(options.device));
  }
  read.device.isOwnModule = options.is_own_module;
  if (options.communicator) {
    TEGULA_ASSIGN(read.device.communicator, adoptCommunicator(options.communicator));
  }
  return read;
}

tegula_shard describeShard(tegula_module &module, const Sharding &sharding, Shape shape) {
  auto keep = [&](std::vector<int64_t> list) {
    return module.shardLists.emplace_back(std::move(list)).data();
  };
  return {static_cast<int32_t>(sharding.parts.size()), keep(sharding.wholeShape(shape)),
          keep({sharding.parts.begin(), sharding.parts.end()}),
          keep(sharding.placeOf(tegula_module_rank(&module)))};
}

const tegula_parameter *addParameterList(tegula_module &module,
                                         std::span<const Parameter> parameters) {
  std::vector<tegula_parameter> &list = module.parameterLists.emplace_back();
  for (const auto &[type, name, donor, sharding] : parameters)
    list.push_back({name.c_str(), static_cast<int32_t>(type.element),
                    static_cast<int32_t>(type.shape.size()), type.shape.data()});
  for (size_t index = 0; index < list.size(); ++index)
    if (const std::optional<Sharding> &sharding = parameters[index].sharding)
      module.shards[&list[index]] = describeShard(module, *sharding, parameters[index].type.shape);
  return list.data();
}

Status publishModule(Result<Module> loaded, const ModuleOptions &options, tegula_module **handle) {
  if (const auto &communicator = options.device.communicator)
    TEGULA_TRY(communicator->agree(loaded.status()));
  if (!loaded.ok()) {
    endJobIfExitFails();
    return loaded.status();
  }
  auto module = std::make_unique<tegula_module>();
  TEGULA_ASSIGN(module->executable, Executable::load(std::move(*loaded), options.parameterPaths, {},
                                                     options.device, options.finder));

  for (const auto &[name, arguments, results] : module->executable->module.signatures())
    module->signatures.push_back({name.c_str(), arguments.size(),
                                  addParameterList(*module, arguments), results.size(),
                                  addParameterList(*module, results)});
  *handle = module.release();
  return {};
}

Status loadFile(const char *path, const tegula_module_options *given, tegula_module **module) {
  if (!path || !module)
    return badInput("the path or the place for the module is NULL");
  *module = nullptr;
  TEGULA_ASSIGN(ModuleOptions options, readModuleOptions(given));
  return publishModule(Module::fromPath(path, options.load), options, module);
}

Status loadMemory(Bytes bytes, const tegula_module_options *given, tegula_module **module) {
  if (!bytes.data() || !module)
    return badInput("the data or the place for the module is NULL");
  *module = nullptr;
  TEGULA_ASSIGN(ModuleOptions options, readModuleOptions(given));
  return publishModule(Module::fromMemory(bytes, options.load), options, module);
}

Status findFunction(const tegula_module *module, const char *name, size_t *function) {
  if (!module || !function)
    return badInput("the module or the place for the function is NULL");
  auto wanted = name ? std::optional<std::string_view>(name) : std::nullopt;
  TEGULA_ASSIGN(*function, module->executable->module.findFunction(wanted));
  return {};
}

Status createDeviceMemory(const tegula_module *module, size_t sizeBytes,
                          tegula_device_memory **handle) {
  if (!module || !handle)
    return badInput("the module or the place for the memory is NULL");
  *handle = nullptr;
  const std::optional<GpuCode> &code = module->executable->gpu;
  if (!code)
    return badInput("the module keeps its tensors on the CPU");
  TEGULA_ASSIGN(Memory memory, Memory::allocate(sizeBytes, code->gpu.get()));
  *handle = new tegula_device_memory{code->gpu, std::move(memory)};
  return {};
}

Status cloneDeviceMemory(const tegula_device_memory *original, tegula_device_memory **handle) {
  if (!original || !handle)
    return badInput("the device's memory or the place for its clone is NULL");
  *handle = nullptr;
  TEGULA_ASSIGN(Memory memory, Memory::allocate(original->memory.size(), original->gpu.get()));
  TEGULA_TRY(original->gpu->copy(memory.bytes(), original->memory.bytes()));
  *handle = new tegula_device_memory{original->gpu, std::move(memory)};
  return {};
}

/// The part of `memory` that is copied to or from `host`.
Result<std::span<std::byte>> partOf(const tegula_device_memory *memory, size_t offset,
                                    const void *host, size_t sizeBytes) {
  if (!memory || (!host && sizeBytes != 0))
    return badInput("the device's memory or the host's is NULL");
  if (!fitsIn(offset, sizeBytes, memory->memory.size()))
    return badInput(sizeBytes, " bytes at offset ", offset, " lie outside memory of ",
                    memory->memory.size());
  return memory->memory.bytes().subspan(offset, sizeBytes);
}

Status gather(const tegula_module *module, const void *own, size_t sizeBytes, void *all) {
  if (!module)
    return badInput("the module is NULL");
  Status status = sizeBytes != 0 && (!own || !all) ? badInput("the memory is NULL") : Status();
  Communicator *communicator = module->executable->communicator.get();
  if (!communicator) {
    if (status.ok() && sizeBytes != 0)
      std::memmove(all, own, sizeBytes);
    return status;
  }
  if (status.ok())
    status =
        communicator->gatherInto({static_cast<const std::byte *>(own), sizeBytes},
                                 {static_cast<std::byte *>(all), sizeBytes * communicator->size()});
  return communicator->agree(status);
}

Result<CpuOptions> readSessionOptions(const tegula_session_options *given) {
  TEGULA_ASSIGN(tegula_session_options options, readOptions(given));
  if (!options.cpus && options.cpu_count != 0)
    return badInput("the list of CPUs is NULL");
  return CpuOptions{options.thread_count, {options.cpus, options.cpus + options.cpu_count}};
}

Status createSession(const tegula_module *module, const tegula_session_options *given,
                     tegula_session **handle) {
  if (!module || !handle)
    return badInput("the module or the place for the session is NULL");
  *handle = nullptr;
  Result<CpuOptions> options = readSessionOptions(given);
  if (const auto &communicator = module->executable->communicator; communicator && !options.ok())
    return communicator->agree(options.status());
  TEGULA_TRY(options.status());
  TEGULA_ASSIGN(Session session, Session::create(module->executable, *options));
  *handle = new tegula_session{std::move(session)};
  return {};
}

Status addArgument(tegula_session &session, const tegula_tensor &tensor) {
  std::optional<ElementType> element = format::elementTypeNumbered(tensor.element_type);
  if (!element)
    return badInput("there is no element type ", tensor.element_type);
  if (tensor.rank < 0 || std::cmp_greater(tensor.rank, format::kMaxRank))
    return badInput("expected a rank from 0 to ", format::kMaxRank, ", got ", tensor.rank);
  if (tensor.rank != 0 && !tensor.shape)
    return badInput("its shape is NULL");

  session.arguments.push_back(
      {*element, Shape(tensor.shape, tensor.rank), static_cast<const std::byte *>(tensor.data)});
  return {};
}

Status prepareCall(tegula_session &session, size_t function,
                   std::span<const tegula_tensor> arguments, const tegula_buffer *destinations,
                   std::span<tegula_tensor> results) {
  std::span<const Signature> signatures = session.session.module().signatures();
  if (function < signatures.size() && results.size() != signatures[function].results.size())
    return badInput("function ", signatures[function].name, ": expected room for ",
                    counted(signatures[function].results.size(), "result"), ", got ",
                    results.size());

  session.arguments.clear();
  for (const tegula_tensor &argument : arguments)
    if (Status status = addArgument(session, argument); !status.ok())
      return status.at(concat("argument ", session.arguments.size()));

  session.destinations.clear();
  for (const tegula_buffer &buffer : std::span(destinations, destinations ? results.size() : 0))
    session.destinations.emplace_back(static_cast<std::byte *>(buffer.data),
                                      buffer.data ? buffer.size_bytes : 0);
  return {};
}

Status call(tegula_session &session, size_t function, std::span<const tegula_tensor> arguments,
            const tegula_buffer *destinations, std::span<tegula_tensor> results) {
  if (Status status = prepareCall(session, function, arguments, destinations, results);
      !status.ok())
    return session.session.refuse(status);

  TEGULA_ASSIGN(std::span<const TensorView> views,
                session.session.call(function, session.arguments, session.destinations));
  std::ranges::transform(views, results.begin(), [](const TensorView &view) {
    return tegula_tensor{static_cast<int32_t>(view.element),
                         static_cast<int32_t>(view.shape.size()), view.shape.data(), view.data};
  });
  return {};
}

/// Does `work` unless the session is in a call.
tegula_status asOneCall(tegula_session &session, auto work) {
  if (session.isInCall.exchange(true, std::memory_order_acquire))
    return report(badInput("the session is in use by another call; give each thread its own"));
  Status status = work();
  session.isInCall.store(false, std::memory_order_release);
  return report(status);
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the C API's names.

const char *tegula_last_error() {
  return lastError().c_str();
}

const char *tegula_version() {
  return TEGULA_VERSION;
}

const char *tegula_element_name(int32_t element_type) {
  std::optional<ElementType> element = format::elementTypeNumbered(element_type);
  return element ? infoOf(*element).name.data() : nullptr;
}

size_t tegula_element_size(int32_t element_type) {
  std::optional<ElementType> element = format::elementTypeNumbered(element_type);
  return element ? infoOf(*element).sizeBytes() : 0;
}

tegula_status tegula_register_host_function(const char *name, tegula_host_callback callback,
                                            void *context) {
  if (!name)
    return report(badInput("the name of the host function is NULL"));
  registerHostFunction(name, {callback, context});
  return TEGULA_OK;
}

tegula_status tegula_load_host_library(const char *path) {
  return report(path ? loadHostLibrary(path) : badInput("the path of the library is NULL"));
}

tegula_status tegula_module_load_file(const char *path, const tegula_module_options *options,
                                      tegula_module **module) {
  return report(loadFile(path, options, module));
}

tegula_status tegula_module_load_memory(const void *data, size_t size_bytes,
                                        const tegula_module_options *options,
                                        tegula_module **module) {
  return report(loadMemory({static_cast<const std::byte *>(data), size_bytes}, options, module));
}

void tegula_module_destroy(tegula_module *module) {
  delete module;
}

size_t tegula_module_function_count(const tegula_module *module) {
  return module ? module->signatures.size() : 0;
}

tegula_status tegula_module_find_function(const tegula_module *module, const char *name,
                                          size_t *function) {
  return report(findFunction(module, name, function));
}

const tegula_signature *tegula_module_signature(const tegula_module *module, size_t function) {
  return function < tegula_module_function_count(module) ? &module->signatures[function] : nullptr;
}

int32_t tegula_module_result_donor(const tegula_module *module, size_t function, size_t result) {
  const tegula_signature *signature = tegula_module_signature(module, function);
  if (!signature || result >= signature->result_count)
    return -1;
  return module->executable->module.metadata().signatures[function]->results[result]->donor;
}

bool tegula_module_is_donated_by_model(const tegula_module *module, size_t function,
                                       size_t result) {
  return tegula_module_result_donor(module, function, result) >= 0 &&
         module->executable->module.metadata()
             .signatures[function]
             ->results[result]
             ->is_donated_by_model;
}

size_t tegula_module_transient_bytes(const tegula_module *module, size_t function) {
  return tegula_module_signature(module, function)
             ? module->executable->variant->programs[function]->arena_bytes
             : 0;
}

const void *tegula_module_content(const tegula_module *module, size_t *size_bytes) {
  Bytes content = module ? module->executable->module.content() : Bytes();
  if (size_bytes)
    *size_bytes = content.size();
  return content.data();
}

const char *tegula_module_metadata(const tegula_module *module) {
  return module ? module->executable->module.metadata().metadata.c_str() : "";
}

int32_t tegula_module_process_count(const tegula_module *module) {
  return module ? static_cast<int32_t>(module->executable->module.processCount()) : 0;
}

int32_t tegula_module_rank(const tegula_module *module) {
  const Communicator *communicator = module ? module->executable->communicator.get() : nullptr;
  return communicator ? static_cast<int32_t>(communicator->rank()) : 0;
}

const tegula_shard *tegula_module_shard(const tegula_module *module,
                                        const tegula_parameter *parameter) {
  return module && module->shards.contains(parameter) ? &module->shards.at(parameter) : nullptr;
}

tegula_status tegula_module_gather(const tegula_module *module, const void *own, size_t size_bytes,
                                   void *all) {
  return report(gather(module, own, size_bytes, all));
}

const char *tegula_module_device(const tegula_module *module) {
  const Gpu *gpu = module ? module->executable->home() : nullptr;
  return gpu ? gpu->name().c_str() : "cpu";
}

tegula_status tegula_device_memory_create(const tegula_module *module, size_t size_bytes,
                                          tegula_device_memory **memory) {
  return report(createDeviceMemory(module, size_bytes, memory));
}

tegula_status tegula_device_memory_clone(const tegula_device_memory *memory,
                                         tegula_device_memory **clone) {
  return report(cloneDeviceMemory(memory, clone));
}

void tegula_device_memory_destroy(tegula_device_memory *memory) {
  delete memory;
}

void *tegula_device_memory_address(const tegula_device_memory *memory) {
  return memory ? memory->memory.data() : nullptr;
}

tegula_status tegula_device_memory_read(const tegula_device_memory *memory, size_t offset, void *to,
                                        size_t size_bytes) {
  Result<std::span<std::byte>> part = partOf(memory, offset, to, size_bytes);
  return report(part.ok() ? memory->gpu->download({static_cast<std::byte *>(to), size_bytes}, *part)
                          : part.status());
}

tegula_status tegula_device_memory_write(tegula_device_memory *memory, size_t offset,
                                         const void *from, size_t size_bytes) {
  Result<std::span<std::byte>> part = partOf(memory, offset, from, size_bytes);
  return report(part.ok()
                    ? memory->gpu->upload(*part, {static_cast<const std::byte *>(from), size_bytes})
                    : part.status());
}

tegula_status tegula_session_create(const tegula_module *module,
                                    const tegula_session_options *options,
                                    tegula_session **session) {
  return report(createSession(module, options, session));
}

void tegula_session_destroy(tegula_session *session) {
  delete session;
}

void tegula_session_set_result_allocator(tegula_session *session, tegula_result_allocator allocator,
                                         void *context) {
  if (session)
    session->session.setResultAllocator({allocator, context});
}

void tegula_session_lend_memory(tegula_session *session, tegula_buffer memory) {
  if (session)
    session->session.lendArena(
        {static_cast<std::byte *>(memory.data), memory.data ? memory.size_bytes : 0});
}

void tegula_session_seed(tegula_session *session, uint64_t seed) {
  if (session)
    session->session.seed(seed);
}

bool tegula_session_cancel(tegula_session *session) {
  return session && session->session.interruption().cancel();
}

void tegula_session_set_interrupt_handler(tegula_session *session, tegula_interrupt_handler handler,
                                          void *context) {
  if (session)
    session->session.interruption().setHandler({handler, context});
}

bool tegula_session_interrupt(tegula_session *session) {
  return session && session->session.interruption().interrupt();
}

tegula_status tegula_session_call(tegula_session *session, size_t function,
                                  const tegula_tensor *arguments, size_t argument_count,
                                  const tegula_buffer *destinations, tegula_tensor *results,
                                  size_t result_count) {
  constexpr const char *kIsNull = "the session, the arguments or the results are NULL";
  if (!session)
    return report(badInput(kIsNull));
  if ((!arguments && argument_count != 0) || (!results && result_count != 0))
    return tegula_session_refuse(session, kIsNull);
  return asOneCall(*session, [&] {
    return call(*session, function, {arguments, argument_count}, destinations,
                {results, result_count});
  });
}

tegula_status tegula_session_refuse(tegula_session *session, const char *message) {
  if (!session)
    return report(badInput("the session is NULL"));
  return asOneCall(*session, [&] {
    return session->session.refuse(badInput(message ? message : "the call was refused"));
  });
}

// NOLINTEND(readability-identifier-naming)
