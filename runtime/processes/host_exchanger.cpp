#include "runtime/processes/host_exchanger.h"

#include "format/exchange.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

using format::ExchangeKind;

/// Less than this leaves with the call that starts it, or soon after, and is not worth waking a
/// thread for. A guess.
constexpr uint64_t kFewBytes = uint64_t{64} << 10;

/// One process's part in one exchange.
struct Role {
  /// A piece of the buffer that is sent or received, and the process at its other end.
  struct Link {
    uint32_t peer;
    uint32_t piece;
  };

  std::vector<Link> sources;
  std::vector<Link> targets;
  /// From which piece to which it copies for itself.
  std::optional<std::pair<uint32_t, uint32_t>> kept;
};

void addGroup(Role &role, ExchangeKind kind, std::span<const uint32_t> group, uint32_t rank) {
  auto size = static_cast<uint32_t>(group.size());
  auto own = static_cast<uint32_t>(std::ranges::find(group, rank) - group.begin());
  if (own == size)
    return;

  if (kind == ExchangeKind::Gather || kind == ExchangeKind::AllToAll) {
    auto pieceFor = [&](uint32_t member) { return kind == ExchangeKind::AllToAll ? member : 0; };
    role.kept = {pieceFor(own), own};
    // Each starts with its neighbour, so that not all send to the same process at once.
    for (uint32_t step = 1; step < size; ++step) {
      uint32_t source = (own + size - step) % size;
      uint32_t target = (own + step) % size;
      role.sources.push_back({group[source], source});
      role.targets.push_back({group[target], pieceFor(target)});
    }
  } else if (own != 0) {
    role.sources.push_back({group.front(), 0});
  } else {
    if (kind == ExchangeKind::Broadcast || group.back() == rank)
      role.kept = {0, 0};
    for (uint32_t target : group)
      if (target != rank)
        role.targets.push_back({target, 0});
  }
}

Role roleIn(const format::ExchangeT &exchange, uint32_t rank) {
  Role role;
  for (size_t start = 0; start < exchange.groups.size(); start += exchange.group_size)
    addGroup(role, static_cast<ExchangeKind>(exchange.kind),
             std::span(exchange.groups).subspan(start, exchange.group_size), rank);
  return role;
}

class HostExchanger final : public Exchanger {
public:
  HostExchanger(MpiProcess &process, std::shared_ptr<Channel> channel,
                const format::VariantT &variant, Interruption &interruption)
      : process_(process), channel_(std::move(channel)), interruption_(interruption) {
    for (const auto &exchange : variant.exchanges)
      roles_.push_back(roleIn(*exchange, channel_->rank()));
  }

  void begin(std::string_view function) override {
    unusable_ = process_.checkCaller();
    if (unusable_.ok())
      channel_->begin(function, interruption_);
  }

  Status start(const Exchange &exchange) override {
    TEGULA_TRY(unusable_);
    const auto &[sources, targets, kept] = roles_[exchange.number];
    auto pieceOf = [&](auto bytes, uint32_t piece) {
      return bytes.subspan(piece * exchange.pieceBytes, exchange.pieceBytes);
    };
    for (const auto &[peer, piece] : sources)
      TEGULA_TRY(channel_->receive(exchange.number, peer, pieceOf(exchange.received, piece)));
    for (const auto &[peer, piece] : targets)
      TEGULA_TRY(channel_->send(exchange.number, peer, pieceOf(exchange.sent, piece)));

    if (kept)
      std::ranges::copy(pieceOf(exchange.sent, kept->first),
                        pieceOf(exchange.received, kept->second).begin());
    else if (sources.empty())
      std::ranges::fill(exchange.received, std::byte{0});
    return {};
  }

  Status advance() override {
    TEGULA_ASSIGN(uint64_t movingBytes, channel_->advance());
    if (movingBytes > kFewBytes)
      process_.hurry();
    return {};
  }

  Status finish(uint32_t number) override { return channel_->wait(number); }

  Status settle(Status own) override { return unusable_.ok() ? channel_->settle(own) : unusable_; }

private:
  MpiProcess &process_;
  std::shared_ptr<Channel> channel_;
  Interruption &interruption_;
  /// For each of the variant's exchanges.
  std::vector<Role> roles_;
  /// Why the present call may not use MPI.
  Status unusable_;
};

} // namespace

std::unique_ptr<Exchanger> makeExchangerOn(MpiProcess &process, std::shared_ptr<Channel> channel,
                                           const format::VariantT &variant,
                                           Interruption &interruption) {
  return std::make_unique<HostExchanger>(process, std::move(channel), variant, interruption);
}

} // namespace tegula::runtime
