// The schedules of a product that `--tune` times.
#include "compiler/schedule/cpu/product.h"
#include "compiler/schedule/tuning.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

namespace tegula::cpu {
namespace {

constexpr auto kLeanings = std::to_array<Leaning>({
    {},
    {.ignoresLightness = true},
    {.isWide = true},
    {.rows = 0.5},
    {.rows = 2},
    {.columns = 0.5},
    {.columns = 4},
    {.depth = 0.5},
    {.depth = 2},
    {.rows = 0.25, .columns = 8},
    {.rows = 0.5, .columns = 2, .depth = 2},
    {.rows = 0.5, .columns = 2, .isWide = true},
    {.rows = 2, .ignoresLightness = true},
});

} // namespace

ProductSchedule scheduleTuned(const Machine &machine, const ProductFacts &facts,
                              llvm::StringRef kernel) {
  if (!machine.tuning || facts.wholeRows || machine.isInterpreted)
    return scheduleProduct(machine, facts);

  std::vector<ProductSchedule> candidates;
  for (const Leaning &leaning : kLeanings)
    if (ProductSchedule next = scheduleProduct(machine, facts, leaning);
        !llvm::is_contained(candidates, next))
      candidates.push_back(next);

  // The rules' own schedule stands for the machine, the types and the layouts.
  std::string key = llvm::formatv(
      "batch={0} rows={1} columns={2} depth={3}x{4} rules={5:x-8}", spell(facts.batch),
      spell(facts.rows), spell(facts.columns), spell(facts.runs), spell(facts.runLength),
      static_cast<uint32_t>(llvm::xxh3_64bits(printSchedule(candidates.front()))));
  return machine.tuning->choose(kernel, key, candidates);
}

} // namespace tegula::cpu
