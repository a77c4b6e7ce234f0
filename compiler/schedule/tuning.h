// Schedules that were timed, in place of those that the rules would give.
//
// A kind of schedule that can be tuned lists *candidates*, the rules' own first. Only one of those
// is ever followed, whatever a file says, so tuning cannot make a kernel wrong.
#pragma once

#include "compiler/schedule/schedule.h"
#include "compiler/schedule/sizes.h"

#include <map>
#include <vector>

namespace tegula {

/// A size as it stands in a key.
inline std::string spell(StaticSize size) {
  return size ? std::to_string(*size) : "?";
}

class Tuning {
public:
  /// What a kernel was offered.
  struct Offer {
    /// Says what is multiplied. Kernels that differ only in their epilogue share one.
    std::string key;
    /// Texts of schedules.
    std::vector<std::string> candidates;
  };

  /// The text of the schedule for each key.
  std::map<std::string, std::string> chosen;
  /// By the names of the kernels that were emitted last.
  std::map<std::string, Offer> offers;

  template <typename Schedule>
  Schedule choose(llvm::StringRef kernel, const std::string &key,
                  const std::vector<Schedule> &candidates) {
    Offer &offer = offers[kernel.str()] = {key, {}};
    auto wanted = chosen.find(key);
    Schedule schedule = candidates.front();
    for (const Schedule &candidate : candidates) {
      offer.candidates.push_back(printSchedule(candidate));
      if (wanted != chosen.end() && wanted->second == offer.candidates.back())
        schedule = candidate;
    }
    return schedule;
  }
};

} // namespace tegula
