#include "runtime/processes/gpu_exchanger.h"

#include "runtime/processes/linked_exchanger.h"

#include <set>

namespace tegula::runtime {
namespace {

/// Copies what is sent to the host's memory, and what is received back from there.
class StagingExchanger final : public Exchanger {
public:
  StagingExchanger(std::unique_ptr<Exchanger> host, GpuLauncher &launcher)
      : launcher_(launcher), host_(std::move(host)) {}

  void begin(std::string_view function) override { host_->begin(function); }

  Status start(const Exchange &exchange) override {
    auto free =
        std::ranges::find_if_not(stages_, [](const Stage &one) { return one.number.has_value(); });
    Stage &stage = free == stages_.end() ? stages_.emplace_back() : *free;
    // It is no part of the GPU's memory, which is what a budget is for.
    if (size_t sizeBytes = exchange.received.size() + exchange.sent.size();
        sizeBytes > stage.memory.size()) {
      stage.memory = Memory();
      TEGULA_ASSIGN(stage.memory, Memory::allocateUncounted(sizeBytes));
    }
    stage.number = exchange.number;
    stage.target = exchange.received;

    std::span sent = stage.memory.bytes().subspan(stage.target.size(), exchange.sent.size());
    if (!sent.empty())
      TEGULA_TRY(launcher_.read(sent, exchange.sent));
    return host_->start({exchange.number, exchange.pieceBytes, sent, stage.received()});
  }

  Status advance() override { return host_->advance(); }

  /// The GPU runs the launches in between while the host waits.
  Status finish(uint32_t number) override {
    TEGULA_TRY(launcher_.flush());
    TEGULA_TRY(host_->finish(number));
    Stage &stage = *std::ranges::find(stages_, std::optional(number), &Stage::number);
    stage.number = std::nullopt;
    return stage.target.empty() ? Status() : launcher_.write(stage.target, stage.received());
  }

  Status settle(Status own) override {
    Status outcome = host_->settle(own);
    for (Stage &stage : stages_)
      stage.number = std::nullopt;
    return outcome;
  }

private:
  struct Stage {
    [[nodiscard]] std::span<std::byte> received() const {
      return memory.bytes().first(target.size());
    }

    /// Of the exchange that is using it.
    std::optional<uint32_t> number;
    std::span<std::byte> target;
    /// What is received, and then what is sent.
    Memory memory;
  };

  GpuLauncher &launcher_;
  std::vector<Stage> stages_;
  std::unique_ptr<Exchanger> host_;
};

Result<bool> isHostAskedFor() {
  const char *route = std::getenv(kRouteVariable); // NOLINT(concurrency-mt-unsafe)
  if (route && *route && route != std::string_view("host"))
    return badInput(kRouteVariable, " must be 'host' or empty, but is '", route, "'");
  return route && *route;
}

/// Whether every process has a link, and a GPU to itself.
Result<bool> canAllLink(Communicator &communicator, const GpuLink *link) {
  GpuLink::Identity own = link ? link->identity() : GpuLink::Identity();
  TEGULA_ASSIGN(auto all, communicator.gather(link ? Bytes(own) : Bytes()));
  std::set<std::vector<std::byte>> distinct(all.begin(), all.end());
  return distinct.size() == all.size() && !distinct.contains({});
}

} // namespace

Result<std::unique_ptr<Exchanger>> makeGpuExchanger(Communicator &communicator,
                                                    const format::VariantT &variant,
                                                    GpuLauncher &launcher,
                                                    Interruption &interruption) {
  TEGULA_ASSIGN(bool isStaged, isHostAskedFor());
  std::unique_ptr<GpuLink> link =
      isStaged || variant.exchanges.empty() ? nullptr : launcher.makeLink();
  TEGULA_ASSIGN(bool isLinked, canAllLink(communicator, link.get()));
  if (isLinked)
    return makeLinkedExchanger(std::move(link), communicator, variant, launcher, interruption);

  TEGULA_ASSIGN(auto host, communicator.makeHostExchanger(variant, interruption));
  return std::unique_ptr<Exchanger>(std::make_unique<StagingExchanger>(std::move(host), launcher));
}

} // namespace tegula::runtime
