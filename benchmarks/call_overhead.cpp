// Times warm calls of a module through the C API, with no interpreter in between.
//
//     call-overhead MODULE.tgm
//
// The module's default function gets zeros. Prints the median nanoseconds of a call, then how many
// allocations all the timed calls made together.

#include "runtime/api/tegula.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

namespace {

constexpr size_t kBatches = 201;
constexpr int kCallsPerBatch = 500;

std::atomic<size_t> allocationCount;

void require(bool condition, const char *complaint) {
  if (condition)
    return;
  std::fprintf(stderr, "call-overhead: %s\n", complaint);
  std::exit(1);
}

void check(tegula_status status) {
  if (status != TEGULA_OK)
    require(false, tegula_last_error());
}

size_t sizeInBytes(const tegula_parameter &parameter) {
  size_t size = tegula_element_size(parameter.element_type);
  for (int64_t extent : std::span(parameter.shape, parameter.rank)) {
    require(extent != TEGULA_DYNAMIC_SIZE, "the arguments must have static shapes");
    size *= extent;
  }
  return size;
}

} // namespace

// Every allocation of the runtime, a tensor's included, comes with at least one of these.
void *operator new(size_t size) {
  ++allocationCount;
  void *memory = std::malloc(std::max<size_t>(size, 1));
  require(memory != nullptr, "out of memory");
  return memory;
}
void operator delete(void *memory) noexcept {
  std::free(memory);
}
void operator delete(void *memory, size_t) noexcept {
  std::free(memory);
}

int main(int argc, char **argv) {
  require(argc == 2, "expected one argument, a compiled module");
  tegula_module *module = nullptr;
  tegula_session *session = nullptr;
  size_t function = 0;
  check(tegula_module_load_file(argv[1], nullptr, &module));
  check(tegula_module_find_function(module, nullptr, &function));
  check(tegula_session_create(module, nullptr, &session));

  const tegula_signature &signature = *tegula_module_signature(module, function);
  std::vector<std::vector<std::byte>> zeros;
  std::vector<tegula_tensor> arguments;
  std::vector<tegula_tensor> results(signature.result_count);
  for (const tegula_parameter &type : std::span(signature.arguments, signature.argument_count)) {
    const std::byte *data = zeros.emplace_back(sizeInBytes(type)).data();
    arguments.push_back({type.element_type, type.rank, type.shape, data});
  }

  auto timeBatch = [&] {
    auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCallsPerBatch; ++call)
      check(tegula_session_call(session, function, arguments.data(), arguments.size(), nullptr,
                                results.data(), results.size()));
    std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / kCallsPerBatch;
  };

  timeBatch();
  allocationCount = 0;
  std::array<double, kBatches> nanoseconds{};
  std::ranges::generate(nanoseconds, timeBatch);
  size_t allocations = allocationCount;

  std::ranges::sort(nanoseconds);
  std::printf("%.1f %zu\n", nanoseconds[kBatches / 2], allocations);
  tegula_session_destroy(session);
  tegula_module_destroy(module);
}
