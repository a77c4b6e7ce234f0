#include "runtime/processes/mpi.h"

#include "runtime/base/topology.h"
#include "runtime/processes/core_share.h"
#include "runtime/processes/host_exchanger.h"

#include <climits>
#include <cstring>
#include <unistd.h>

namespace tegula::runtime {
namespace {

/// A batch for each kind of message, so that a process that expects another finds that out.
constexpr uint32_t kSizes = 0;
constexpr uint32_t kGathered = 1;
constexpr uint32_t kSent = 2;

class MpiCommunicator final : public Communicator {
public:
  static Result<std::shared_ptr<Communicator>> create(MpiProcess &process,
                                                      std::shared_ptr<Channel> channel) {
    auto communicator = std::make_shared<MpiCommunicator>(process, std::move(channel));
    TEGULA_TRY(communicator->agree(communicator->shareCores()));
    return std::shared_ptr<Communicator>(std::move(communicator));
  }

  MpiCommunicator(MpiProcess &process, std::shared_ptr<Channel> channel)
      : process_(process), channel_(std::move(channel)) {}

  [[nodiscard]] uint32_t rank() const override { return channel_->rank(); }
  [[nodiscard]] uint32_t size() const override { return channel_->size(); }
  [[nodiscard]] uint32_t localRank() const override { return localRank_; }
  [[nodiscard]] size_t coreShare() const override { return coreShare_; }

  Status agree(Status own) override {
    TEGULA_TRY(process_.checkCaller());
    std::scoped_lock lock(mutex_);
    return settled_.ok() ? channel_->settle(own) : std::exchange(settled_, {});
  }

  Result<std::vector<std::vector<std::byte>>> gather(Bytes own) override {
    std::scoped_lock lock(mutex_);
    uint64_t ownSize = own.size();
    std::vector<uint64_t> sizes(size());
    TEGULA_TRY(gatherEach(kSizes, std::as_bytes(std::span(&ownSize, 1)), [&](uint32_t peer) {
      return std::as_writable_bytes(std::span(&sizes[peer], 1));
    }));

    std::vector<std::vector<std::byte>> all(size());
    TEGULA_TRY(gatherEach(kGathered, own, [&](uint32_t peer) {
      all[peer].resize(sizes[peer]);
      return std::span(all[peer]);
    }));
    return all;
  }

  Status gatherInto(Bytes own, std::span<std::byte> all) override {
    return gatherEach(kGathered, own,
                      [&](uint32_t peer) { return all.subspan(peer * own.size(), own.size()); });
  }

  Status send(uint32_t to, Bytes bytes) override {
    return transfer(kSent, [&] { return channel_->send(kSent, to, bytes); });
  }

  Status receive(uint32_t from, std::span<std::byte> bytes) override {
    return transfer(kSent, [&] { return channel_->receive(kSent, from, bytes); });
  }

  Result<std::unique_ptr<Exchanger>> makeHostExchanger(const format::VariantT &variant,
                                                       Interruption &interruption) override {
    std::scoped_lock lock(mutex_);
    // MPI would wait forever for a process that has left.
    TEGULA_TRY(agree({}));
    TEGULA_ASSIGN(std::shared_ptr<Channel> channel,
                  process_.openChannel(channel_->communicator(),
                                       "it has destroyed its session, or has exited"));
    return makeExchangerOn(process_, std::move(channel), variant, interruption);
  }

private:
  /// Waits for the messages that `start` starts. After a failure, only the end of the round takes
  /// their memory back from MPI, so that comes at once, and the next `agree` tells how it went.
  Status transfer(uint32_t batch, auto start) {
    TEGULA_TRY(process_.checkCaller());
    std::scoped_lock lock(mutex_);
    TEGULA_TRY(settled_);
    Status status = start();
    if (status.ok())
      status = channel_->wait(batch);
    if (!status.ok())
      settled_ = channel_->settle(status);
    return settled_;
  }

  Status gatherEach(uint32_t batch, Bytes own, auto placeOf) {
    return transfer(batch, [&]() -> Status {
      for (uint32_t step = 1; step < size(); ++step) {
        uint32_t source = (rank() + size() - step) % size();
        TEGULA_TRY(channel_->receive(batch, source, placeOf(source)));
        TEGULA_TRY(channel_->send(batch, (rank() + step) % size(), own));
      }
      if (std::span<std::byte> kept = placeOf(rank()); kept.data() != own.data())
        std::ranges::copy(own, kept.begin());
      return {};
    });
  }

  Status shareCores() {
    using Machine = std::array<char, HOST_NAME_MAX + 1>;
    Machine machine = {};
    gethostname(machine.data(), machine.size());
    std::vector<Machine> machines(size());
    TEGULA_TRY(
        gatherInto(std::as_bytes(std::span(machine)), std::as_writable_bytes(std::span(machines))));

    localRank_ = std::count(machines.begin(), machines.begin() + rank(), machine);

    std::vector<int> own = allowedCpus();
    TEGULA_ASSIGN(auto lists, gather(std::as_bytes(std::span(own))));
    std::vector<std::vector<int>> neighbours;
    for (uint32_t peer = 0; peer < size(); ++peer)
      if (machines[peer] == machine)
        std::memcpy(neighbours.emplace_back(lists[peer].size() / sizeof(int)).data(),
                    lists[peer].data(), lists[peer].size());
    coreShare_ = coreShareOf(own, neighbours);
    return {};
  }

  MpiProcess &process_;
  std::shared_ptr<Channel> channel_;
  /// Threads share a module, and so its communicator.
  std::recursive_mutex mutex_;
  uint32_t localRank_ = 0;
  size_t coreShare_ = 1;
  /// The outcome of a round that a failed transfer has ended, until `agree` takes it.
  Status settled_;
};

} // namespace

Result<std::shared_ptr<Communicator>> launchedProcesses(uint32_t processCount) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (!Job::ofThisProcess() && !std::getenv(kMpiLibraryVariable) && !MpiLibrary::isLoaded())
    return wrongProcessCount(processCount, 1);
  TEGULA_ASSIGN(MpiProcess * process, MpiProcess::get());
  TEGULA_ASSIGN(std::shared_ptr<Channel> channel, process->openWorld(processCount));
  return MpiCommunicator::create(*process, std::move(channel));
}

Result<std::shared_ptr<Communicator>> adoptCommunicator(const void *address) {
  if (!MpiLibrary::isLoaded())
    return badInput("a communicator is given, but the process has loaded no MPI library");
  TEGULA_ASSIGN(MpiProcess * process, MpiProcess::get());
  const MpiLibrary &mpi = process->library();
  MpiLibrary::Handle given = 0;
  std::memcpy(&given, address, mpi.abi.handleBytes);
  if (given == 0 || given == mpi.abi.noCommunicator)
    return badInput("the communicator is MPI_COMM_NULL");
  if (int isInter = 0; mpi.isInter(given, &isInter) != 0 || isInter)
    return badInput("expected a communicator of one group of processes");

  TEGULA_ASSIGN(std::shared_ptr<Channel> channel,
                process->openChannel(given, "it has destroyed its module, or has exited"));
  return MpiCommunicator::create(*process, std::move(channel));
}

void endJobIfExitFails() {
  static std::atomic<pid_t> asker = 0;
  auto atExit = [](int exitCode, void * /*context*/) {
    if (exitCode != 0 && getpid() == asker && !MpiLibrary::isLoaded())
      endHydraJob(exitCode);
  };
  if (Job::ofThisProcess().value_or(Job()).size > 1U && asker.exchange(getpid()) == 0)
    on_exit(atExit, nullptr);
}

std::optional<uint32_t> launchedRank() {
  std::optional<Job> job = Job::ofThisProcess();
  return job ? std::optional(job->rank) : std::nullopt;
}

} // namespace tegula::runtime
