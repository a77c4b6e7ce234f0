#include "python/native/session.h"

#include "python/native/host_functions.h"
#include "runtime/base/forks.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tegula::python {

Module::Module(const nb::bytes &path, const std::vector<nb::bytes> &parameterPaths,
               bool checksWeights, const std::optional<std::string> &device, bool mapsFile,
               nb::handle host, uintptr_t communicator, bool isOwn) {
  std::vector<const char *> paths;
  for (const nb::bytes &each : parameterPaths)
    paths.push_back(each.c_str());

  tegula_module_options options{};
  options.struct_size = sizeof(options);
  options.skip_weight_checksums = !checksWeights;
  options.map_file = mapsFile;
  options.parameter_paths = paths.data();
  options.parameter_path_count = paths.size();
  options.device = device ? device->c_str() : nullptr;
  options.communicator = std::bit_cast<const void *>(communicator);
  options.is_own_module = isOwn;
  if (!host.is_none()) {
    host_ = nb::weakref(host);
    options.find_host_function = findHostFunction;
    options.host_context = host_.ptr();
  }

  const char *name = path.c_str();
  tegula_module *loaded = nullptr;
  check(withoutGil([&] { return tegula_module_load_file(name, &options, &loaded); }));
  handle_.reset(loaded);
}

const tegula_signature &Module::signature(size_t function) const {
  const tegula_signature *found = tegula_module_signature(handle(), function);
  if (!found)
    throw nb::index_error("there is no such function");
  return *found;
}

size_t Module::find(const std::optional<std::string> &name) const {
  size_t function = 0;
  check(tegula_module_find_function(handle(), name ? name->c_str() : nullptr, &function));
  return function;
}

Session::Session(const Module &module, size_t threadCount, const std::vector<int32_t> &cpus)
    : module_(module), forksWhenMade_(runtime::forkCount), forksWhenCalled_(runtime::forkCount) {
  size_t mostResults = 0;
  for (size_t function = 0; function < module.functionCount(); ++function)
    mostResults = std::max(mostResults, module.signature(function).result_count);
  described_.resize(mostResults);
  pool_ = std::make_shared<BlockPool>(mostResults);
  devicePool_ = std::make_shared<BlockPool>(mostResults, module.handle());

  tegula_session_options options{};
  options.struct_size = sizeof(options);
  options.thread_count = threadCount;
  options.cpus = cpus.data();
  options.cpu_count = cpus.size();
  check(withoutGil([&] { return tegula_session_create(module.handle(), &options, &handle_); }));
}

Session::~Session() {
  // A forked child may have caught it in the middle of a call, and cannot use its GPU.
  if (forksWhenMade_ == runtime::forkCount)
    tegula_session_destroy(handle_);
}

void Session::checkCallIsPossible() {
  if (forksWhenCalled_ != runtime::forkCount) {
    if (!std::unique_lock(mutex_, std::try_to_lock))
      raise(TEGULA_RESOURCE_FAILED, "this process was forked in the middle of a call of the "
                                    "module, so call a clone() of it instead");
    forksWhenCalled_ = runtime::forkCount;
  }
  if (caller_.load(std::memory_order_relaxed) == PyThread_get_thread_ident())
    raise(
        TEGULA_BAD_INPUT,
        "a host function or a signal's handler cannot call the module whose call it interrupts, so "
        "call a clone() of it instead");
}

/// Gives no lock if a signal's handler raises meanwhile.
std::unique_lock<std::timed_mutex> Session::awaitTurn(SignalWatch &watch) {
  constexpr std::chrono::milliseconds kTimeBetweenLooks{20};
  std::unique_lock lock(mutex_, std::try_to_lock);
  while (!lock && !lock.try_lock_for(kTimeBetweenLooks))
    if (watch.runHandlers())
      break;
  return lock;
}

Results Session::call(size_t function, std::span<const tegula_tensor> arguments,
                      std::span<const tegula_buffer> destinations, bool staysOnDevice,
                      std::optional<uint64_t> seed) {
  checkCallIsPossible();
  if (!seed)
    seed = std::exchange(nextSeed_, std::nullopt);

  Results results;
  results.blocks.resize(destinations.size());
  struct Context {
    BlockPool &pool;
    std::vector<Block> &blocks;
  } context{*pool(staysOnDevice), results.blocks};
  auto allocate = [](void *opaque, size_t result, size_t sizeBytes) {
    auto &[pool, blocks] = *static_cast<Context *>(opaque);
    blocks[result] = pool.take(sizeBytes);
    return blocks[result].data.get();
  };

  SignalWatch watch(handle_);
  HostWatch hostWatch(watch);
  tegula_status outcome = withoutGil([&] {
    std::unique_lock turn = awaitTurn(watch);
    if (!turn)
      return TEGULA_CANCELLED;
    caller_.store(PyThread_get_thread_ident(), std::memory_order_relaxed);
    if (seed)
      tegula_session_seed(handle_, *seed);
    tegula_session_set_interrupt_handler(handle_, SignalWatch::onInterrupt, &watch);
    tegula_session_set_result_allocator(handle_, allocate, &context);
    callCount_.fetch_add(1, std::memory_order_relaxed);
    tegula_status status =
        tegula_session_call(handle_, function, arguments.data(), arguments.size(),
                            destinations.data(), described_.data(), destinations.size());
    if (status == TEGULA_OK)
      for (const tegula_tensor &result : std::span(described_).first(destinations.size()))
        results.sizes.insert(results.sizes.end(), result.shape, result.shape + result.rank);
    caller_.store(0, std::memory_order_relaxed);
    return status;
  });
  watch.rethrow();
  hostWatch.rethrow();
  check(outcome);
  return results;
}

void Session::refuse(const std::string &message) {
  // Where no call is possible, the others are not waiting for one either.
  if (forksWhenMade_ != runtime::forkCount || caller_ == PyThread_get_thread_ident())
    return;
  withoutGil([&] {
    std::scoped_lock turn(mutex_);
    ++callCount_;
    return tegula_session_refuse(handle_, message.c_str());
  });
}

} // namespace tegula::python
