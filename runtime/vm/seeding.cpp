#include "runtime/vm/seeding.h"

#include "runtime/base/forks.h"

#include <cerrno>
#include <unistd.h>

namespace tegula::runtime {

Status Seeding::prepareCall(States &states) {
  if (!isChosen_ && forksWhenSeeded_ != forkCount) {
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof(seed)) != 0)
      return resourceFailure(systemError(errno, "cannot get a random seed").message());
    pending_ = seed;
    forksWhenSeeded_ = forkCount;
  }
  std::optional<uint64_t> seed = std::exchange(pending_, std::nullopt);
  return seed ? states.seed(*seed) : Status();
}

} // namespace tegula::runtime
