#include "python/pjrt/client.h"

#include "format/preamble.h"
#include "python/pjrt/table.h"
#include "runtime/base/topology.h"
#include "runtime/device/cpu/tile_board.h"

#include <sstream>

namespace tegula::pjrt {
namespace {

using runtime::badInput;
using namespace std::string_view_literals;

constexpr std::string_view kPlatform = "tegula";
constexpr std::array kMemoryKinds = {"device"sv, "pinned_host"sv, "unpinned_host"sv};
constexpr std::array<int32_t, Client::kMemoryCount> kMemoryKindIds = {0, 1, 2};

/// The host writes programs in this version of StableHLO, or in its own if that is older.
constexpr std::array<int64_t, 3> kNewestStablehlo = {1, 27, 0};

constexpr MemoryMethods kMemoryMethods = {
    {sizeof(MemoryMethods), nullptr},
    sizeof(void *),
    [](MemorySpace *memory, const void *key) {
      std::scoped_lock lock(memory->mutex);
      auto found = memory->attachments.find(key);
      return found == memory->attachments.end() ? nullptr : found->second.get();
    },
    [](MemorySpace *memory, const void *key, void *data, void (*release)(void *)) {
      std::scoped_lock lock(memory->mutex);
      memory->attachments.erase(key);
      memory->attachments.try_emplace(key, data, release ? release : +[](void *) {});
    },
};

const NamedValue *findOption(List<NamedValue> options, std::string_view name, ValueType type) {
  for (const NamedValue &option : options.span())
    if (option.name.view() == name && option.type == type)
      return &option;
  return nullptr;
}

std::string textOption(List<NamedValue> options, std::string_view name) {
  const NamedValue *option = findOption(options, name, ValueType::Text);
  return option ? std::string(option->text, option->count) : "";
}

int64_t integerOption(List<NamedValue> options, std::string_view name) {
  const NamedValue *option = findOption(options, name, ValueType::Integer);
  return option ? option->integer : 0;
}

Status createClient(CreateClient &request) {
  std::string compiler = textOption(request.options, "compiler");
  if (compiler.empty())
    return badInput("the option `compiler` must be the path of tegula-compile");
  int64_t threadCount = integerOption(request.options, "threads");
  if (threadCount < 0 || std::cmp_greater(threadCount, runtime::kMostWorkers))
    return badInput("expected 1 to ", runtime::kMostWorkers, " threads, got ", threadCount);

  auto client = std::make_unique<Client>(std::move(compiler));
  client->knownThreadCount = threadCount;
  std::istringstream flags(textOption(request.options, "flags"));
  for (std::string flag; std::getline(flags, flag);) {
    client->version += " " + flag;
    client->flags.push_back(flag);
  }

  if (integerOption(request.options, "warm_up") != 0)
    client->compiler.warmUp();
  request.client = client.release();
  return {};
}

Status lookUpDevice(Request<Client, int32_t, Device *> &request) {
  if (request.question != 0)
    return badInput("Tegula has one device, so there is none with the number ", request.question);
  request.answer = request.subject;
  return {};
}

Status assignDevices(DefaultAssignment &request) {
  if (request.replicaCount != 1 || request.partitionCount != 1 || request.size < 1)
    return badInput("Tegula has one device, and the program needs ",
                    int64_t{request.replicaCount} * request.partitionCount,
                    "; tegula.compile or tegula.jit runs such a program on several processes");
  request.devices[0] = 0;
  return {};
}

void addPluginFunctions(Table &table) {
  using enum Function;
  table.add(PluginInitialize, [](Header &) {});
  table.add(PluginAttributes, [](pjrt::PluginAttributes &query) {
    static const NamedValue kVersion = {{sizeof(NamedValue), nullptr},
                                        "stablehlo_current_version"sv,
                                        ValueType::Integers,
                                        {.integers = kNewestStablehlo.data()},
                                        kNewestStablehlo.size()};
    query.attributes = {&kVersion, 1};
  });

  table.add(ClientCreate, [](CreateClient &request) { return createClient(request); });
  table.add(ClientDestroy, [](Command<Client> &command) { delete command.subject; });
  table.add(ClientUpdateProcesses, [](Command<Client> &) {});
  table.add(ClientDefaultAssignment,
            [](DefaultAssignment &request) { return assignDevices(request); });
  for (Function function : {ClientLookUpDevice, ClientLookUpAddressableDevice})
    table.add(function,
              [](Request<Client, int32_t, Device *> &request) { return lookUpDevice(request); });
}

/// The questions to a client, its device, that device's description and the topology.
void addQueries(Table &table) {
  using enum Function;
  auto addAll = [&](std::initializer_list<Function> functions, auto handler) {
    for (Function function : functions)
      table.add(function, handler);
  };
  addAll({ClientPlatformName, TopologyPlatformName, DescriptionKind},
         [](Query<Client, Text> &query) { query.answer = kPlatform; });
  addAll({ClientPlatformVersion, TopologyPlatformVersion},
         [](Query<Client, Text> &query) { query.answer = {query.subject->version}; });
  addAll({ClientProcessIndex, DescriptionId, DescriptionProcessIndex, DeviceHardwareId},
         [](Query<Client, int32_t> &query) { query.answer = 0; });
  addAll({ClientTopology, DeviceDescription},
         [](Query<Client, Client *> &query) { query.answer = query.subject; });
  addAll({ClientDevices, ClientAddressableDevices, TopologyDescriptions},
         [](Query<Client, List<Device *>> &query) { query.answer = query.subject->deviceList; });
  addAll({ClientMemories, DeviceMemories}, [](Query<Client, List<MemorySpace *>> &query) {
    query.answer = query.subject->memoryList;
  });

  table.add(DescriptionDebugString,
            [](Query<Device, Text> &query) { query.answer = "tegula:0"sv; });
  table.add(DescriptionToString,
            [](Query<Device, Text> &query) { query.answer = "TegulaDevice(id=0)"sv; });
  table.add(DescriptionAttributes,
            [](Query<Device, CountedList<NamedValue>> &query) { query.answer = {}; });
  table.add(DeviceAttributes,
            [](Query<Device, Owned<List<NamedValue>>> &query) { query.answer = {}; });
  table.add(DeviceIsAddressable, [](Query<Device, bool> &query) { query.answer = true; });
  table.add(DeviceDefaultMemory, [](Query<Device, MemorySpace *> &query) {
    query.answer = query.subject->defaultMemory();
  });
  table.add(DeviceCreateTrackingEvent,
            [](CreateTrackingEvent &request) { request.event = nullptr; });

  table.add(TopologyAttributes, [](Query<Client, List<NamedValue>> &query) { query.answer = {}; });
  table.add(TopologyMemoryKindIds,
            [](Query<Client, List<int32_t>> &query) { query.answer = kMemoryKindIds; });
  table.add(TopologySerialize,
            [](Query<Client, Owned<Text>> &query) { query.answer = {kPlatform}; });
  table.add(TopologyFingerprint, [](Query<Client, uint64_t> &query) {
    query.answer = format::checksumOf(runtime::bytesOf(kPlatform));
  });
}

void addMemoryFunctions(Table &table) {
  using enum Function;
  for (Function function : {MemoryId, MemoryKindId})
    table.add(function,
              [](Query<MemorySpace, int32_t> &query) { query.answer = query.subject->id; });
  for (Function function : {MemoryKind, MemoryDebugString, MemoryToString})
    table.add(function,
              [](Query<MemorySpace, Text> &query) { query.answer = query.subject->kind; });
  table.add(MemoryDevices, [](Query<MemorySpace, List<Device *>> &query) {
    query.answer = query.subject->client->deviceList;
  });
}

} // namespace

Client::Client(std::string compilerPath)
    : compiler(std::move(compilerPath)), version(runtime::concat("Tegula ", tegula_version())) {
  for (int32_t id : kMemoryKindIds) {
    MemorySpace &memory = memories[id];
    memory.methods = &kMemoryMethods;
    memory.client = this;
    memory.id = id;
    memory.kind = kMemoryKinds[id];
    memoryList[id] = &memory;
  }
}

/// A session would find this by itself, but from files, which takes longer than most calls.
size_t Client::threadCount() {
  if (knownThreadCount == 0)
    knownThreadCount =
        std::min(runtime::usableCoreCount(runtime::allowedCpus()), runtime::kMostWorkers);
  return knownThreadCount;
}

void addClientFunctions(Table &table) {
  addPluginFunctions(table);
  addQueries(table);
  addMemoryFunctions(table);
}

} // namespace tegula::pjrt
