#include "tools/tegula/processes.h"

#include "runtime/processes/mpi.h"
#include "tools/tegula/process_setup.h"

#include <algorithm>

namespace tegula::tool {

using namespace runtime;

Result<Processes> Processes::of(const Module &module) {
  Processes processes;
  if (module.processCount() == 1)
    return processes;
  doubtAborts();

  // All find a wrong count together. What else fails here, each finds by itself.
  Result<std::shared_ptr<Communicator>> launched = launchedProcesses(module.processCount());
  if (launched.status().code() == StatusCode::BadInput && launchedRank() > 0U)
    return Status(StatusCode::BadInput, "");
  TEGULA_ASSIGN(processes.communicator_, std::move(launched));
  return processes;
}

Status Processes::agree(Status own) const {
  return communicator_ ? communicator_->agree(std::move(own)) : own;
}

Status Processes::checkSame(std::string_view own) const {
  if (!communicator_)
    return {};
  TEGULA_ASSIGN(auto all, communicator_->gather(bytesOf(own)));
  for (size_t other = 1; other < all.size(); ++other)
    if (all[other] != all.front())
      return badInput("rank ", other, " ", textOf(all[other]), ", but rank 0 ",
                      textOf(all.front()));
  return {};
}

Status Processes::gatherBytes(Bytes own, std::span<std::byte> all) const {
  if (communicator_)
    return communicator_->gatherInto(own, all);
  std::ranges::copy(own, all.begin());
  return {};
}

Result<bool> Processes::firstFinds(bool own) const {
  if (!communicator_)
    return own;
  TEGULA_ASSIGN(std::vector<uint8_t> all, gather<uint8_t>(own ? 1 : 0));
  return all.front() != 0;
}

Status Processes::conclude(Status own) const {
  Status agreed = agree(std::move(own));
  if (agreed.ok())
    return agreed;

  // If the processes have lost each other, the first may not be there to say so.
  bool isHeard = agree({}).ok();
  return isHeard && !isFirst() ? Status(agreed.code(), "") : agreed;
}

Status failAlone(const Status &status) {
  endJobIfExitFails();
  std::optional<uint32_t> rank = launchedRank();
  return rank && !status.message().empty() ? status.at(concat("rank ", *rank)) : status;
}

} // namespace tegula::tool
