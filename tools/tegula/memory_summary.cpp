#include "tools/tegula/memory_summary.h"

#include <algorithm>
#include <numeric>

namespace tegula::tool {

using namespace runtime;

std::string sizeAsText(int64_t sizeBytes) {
  return sizeBytes < 0 ? "unbounded" : describeSize(sizeBytes);
}

Result<MemorySummary> MemorySummary::of(const format::ProgramT &program) {
  static const format::MemoryMapT kNoMap;
  const format::MemoryMapT &map = program.memory_map ? *program.memory_map : kNoMap;

  MemorySummary summary{&map};
  summary.parts = {{"weight_and_state_bytes", "weights and state", map.resident_bytes},
                   {"argument_bytes", "arguments", map.argument_bytes},
                   {"result_bytes", "results", map.result_bytes},
                   {"transient_bytes", "transients", program.transient_bytes},
                   {"scratch_bytes", "scratch for each worker", program.scratch_bytes}};

  // Unsigned sums wrap harmlessly, whatever a damaged file holds.
  std::vector<uint64_t> changes(map.steps.size() + 1);
  for (const format::Transient &transient : map.transients) {
    if (transient.size_bytes() < 0 || transient.first() > transient.last() ||
        std::max(transient.last(), transient.writer()) >= map.steps.size())
      return badInput("the module's memory map is damaged");
    changes[transient.first()] += transient.size_bytes();
    changes[transient.last() + 1] -= transient.size_bytes();
  }
  std::partial_sum(changes.begin(), changes.end() - 1, std::back_inserter(summary.liveBytes));
  summary.peakStep = std::ranges::max_element(summary.liveBytes) - summary.liveBytes.begin();

  for (const format::Transient &transient : map.transients)
    if (transient.first() <= summary.peakStep && summary.peakStep <= transient.last())
      summary.liveAtPeak.push_back(transient);
  std::ranges::sort(summary.liveAtPeak, {}, [](const format::Transient &transient) {
    return std::tuple(-transient.size_bytes(), transient.writer(), transient.offset());
  });
  return summary;
}

std::string_view MemorySummary::nameOf(const format::Transient &transient) const {
  const format::StepT &writer = *map->steps[transient.writer()];
  return writer.name.empty() ? writer.work : writer.name;
}

} // namespace tegula::tool
