#include "runtime/processes/linked_exchanger.h"

#include "format/exchange.h"
#include "runtime/processes/patience.h"
#include "runtime/processes/role.h"

#include <numeric>

namespace tegula::runtime {
namespace {

using Wait = GpuLauncher::Wait;

/// A host waits for the link after so many exchanges, before the driver's queues are full and it
/// would wait in them. A guess.
constexpr unsigned kMostAhead = 16;

/// What the hosts exchange: two for each of the variant's exchanges, and then a broadcast from rank
/// 0. The first has its tickets, and the second takes a permute's back to its senders.
format::VariantT ticketsFor(const format::VariantT &variant, uint32_t processCount) {
  using enum format::ExchangeKind;
  format::VariantT tickets;
  auto add = [&](format::ExchangeKind kind, const auto &first, const auto &last,
                 uint32_t groupSize) {
    format::ExchangeT &added =
        *tickets.exchanges.emplace_back(std::make_unique<format::ExchangeT>());
    added.kind = static_cast<uint8_t>(kind);
    added.groups.assign(first, last);
    added.group_size = groupSize;
  };
  for (const auto &exchange : variant.exchanges) {
    const std::vector<uint32_t> &groups = exchange->groups;
    bool isPermute = exchange->kind == static_cast<uint8_t>(Permute);
    add(isPermute ? Permute : Gather, groups.begin(), groups.end(), exchange->group_size);
    add(Permute, groups.rbegin(), isPermute ? groups.rend() : groups.rbegin(), 2);
  }

  std::vector<uint32_t> all(processCount);
  std::iota(all.begin(), all.end(), 0);
  add(Broadcast, all.begin(), all.end(), processCount);
  return tickets;
}

class LinkedExchanger final : public Exchanger {
public:
  LinkedExchanger(std::unique_ptr<GpuLink> link, GpuLauncher &launcher, Interruption &interruption)
      : link_(ownInThisProcess(std::move(link))), launcher_(launcher), interruption_(interruption) {
    launcher_.setWaitGuard([this](Wait wait) { return awaitLink(wait); });
  }
  LinkedExchanger(const LinkedExchanger &) = delete;
  LinkedExchanger &operator=(const LinkedExchanger &) = delete;
  ~LinkedExchanger() override { launcher_.setWaitGuard(nullptr); }

  Status open(Communicator &communicator, const format::VariantT &variant) {
    rank_ = communicator.rank();
    receivedTickets_.resize(communicator.size());
    for (const auto &exchange : variant.exchanges)
      roles_.push_back(roleIn(*exchange, rank_));
    tickets_ = ticketsFor(variant, communicator.size());
    TEGULA_ASSIGN(host_, communicator.makeHostExchanger(tickets_, interruption_));
    return {};
  }

  void begin(std::string_view function) override {
    host_->begin(function);
    failure_ = launcher_.gpu().checkProcess();
    if (failure_.ok() && !isConnected_ && !function.empty())
      failure_ = connect();
  }

  Status start(const Exchange &exchange) override {
    TEGULA_TRY(failure_);
    TEGULA_TRY(launcher_.startPending());
    if (std::exchange(aheadCount_, aheadCount_ + 1) >= kMostAhead)
      TEGULA_TRY(awaitLink(Wait::WholeGpu));
    const Role &role = roles_[exchange.number];
    TEGULA_TRY(checkTickets(exchange, role));

    auto pieceOf = [&](auto bytes, uint32_t piece) {
      return bytes.subspan(piece * exchange.pieceBytes, exchange.pieceBytes);
    };
    std::vector<GpuLink::Piece> sent;
    std::vector<GpuLink::Piece> received;
    for (const auto &[peer, piece] : role.targets)
      sent.push_back({peer, pieceOf(exchange.sent, piece)});
    for (const auto &[peer, piece] : role.sources)
      received.push_back({peer, pieceOf(exchange.received, piece)});
    if (exchange.pieceBytes > 0 && sent.size() + received.size() > 0) {
      TEGULA_TRY(link_->start(exchange.number, sent, received, makeWatch()));
      started_.push_back(exchange.number);
    }

    constexpr std::byte kZero{0};
    if (role.kept)
      return launcher_.copy(pieceOf(exchange.received, role.kept->second),
                            pieceOf(exchange.sent, role.kept->first));
    return received.empty() ? launcher_.fill(exchange.received, {&kZero, 1}) : Status();
  }

  Status advance() override { return failure_; }

  /// The launches in between must get to the GPU ahead of its wait.
  Status finish(uint32_t number) override {
    TEGULA_TRY(failure_);
    if (std::erase(started_, number) == 0)
      return {};
    TEGULA_TRY(launcher_.startPending());
    TEGULA_TRY(link_->join(number));
    joined_.push_back(number);
    return {};
  }

  /// The peers hear the reason first, and only then see their connections break.
  Status settle(Status own) override {
    if (own.ok())
      own = failure_.ok() ? awaitLink(Wait::WholeGpu) : failure_;
    Status outcome = host_->settle(own);
    if (!outcome.ok() && !launcher_.gpu().isInherited())
      disconnect();
    failure_ = {};
    return outcome;
  }

private:
  Status connect() {
    auto advise = [&](const Status &status) {
      if (status.code() != StatusCode::ResourceFailed || !status.message().starts_with("NCCL"))
        return status;
      return resourceFailure(status.message(), "; ", kRouteVariable, "=host does without it");
    };
    if (rank_ == 0) {
      Result<GpuLink::Invitation> made = link_->invite();
      TEGULA_TRY(advise(made.status()));
      ownInvitation_ = *made;
    }
    auto number = static_cast<uint32_t>(tickets_.exchanges.size() - 1);
    TEGULA_TRY(host_->start({number, invitation_.size(), ownInvitation_, invitation_}));
    TEGULA_TRY(host_->finish(number));
    TEGULA_TRY(advise(link_->connect(invitation_, rank_, receivedTickets_.size(), makeWatch())));
    isConnected_ = true;
    return {};
  }

  void disconnect() {
    link_->disconnect();
    isConnected_ = false;
    started_.clear();
    joined_.clear();
  }

  Status checkTickets(const Exchange &exchange, const Role &role) {
    uint32_t there = 2 * exchange.number;
    uint32_t back = there + 1;
    const format::ExchangeT &described = *tickets_.exchanges[there];
    auto received =
        std::span(receivedTickets_)
            .first(format::piecesReceived(static_cast<format::ExchangeKind>(described.kind),
                                          described.group_size));
    ownTicket_ = exchange.pieceBytes;
    Bytes own = std::as_bytes(std::span(&ownTicket_, 1));
    TEGULA_TRY(host_->start({there, own.size(), own, std::as_writable_bytes(received)}));
    TEGULA_TRY(host_->start({back, 0, {}, {}}));
    TEGULA_TRY(host_->finish(there));
    TEGULA_TRY(host_->finish(back));

    for (const auto &[peer, piece] : role.sources)
      if (received[piece] != exchange.pieceBytes)
        return badInput("it expected ", counted(exchange.pieceBytes, "byte"), " from rank ", peer,
                        ", which sent ", received[piece],
                        "; the processes' tensors must have the same shapes");
    return {};
  }

  GpuLink::Watch makeWatch() {
    return [this, patience = Patience()]() mutable -> Status {
      TEGULA_TRY(host_->advance());
      TEGULA_TRY(interruption_.check());
      patience.pause();
      return {};
    };
  }

  /// Afterwards, whatever it gives, no peer holds up that wait.
  Status awaitLink(Wait wait) {
    auto awaitEach = [&](std::span<const uint32_t> numbers) -> Status {
      for (uint32_t number : numbers)
        TEGULA_TRY(link_->await(number, makeWatch()));
      return {};
    };
    Status status = awaitEach(joined_);
    if (status.ok() && wait == Wait::WholeGpu)
      status = awaitEach(started_);
    joined_.clear();
    aheadCount_ = 0;

    if (!status.ok()) {
      failure_ = status;
      disconnect();
    }
    return status;
  }

  std::shared_ptr<GpuLink> link_;
  GpuLauncher &launcher_;
  Interruption &interruption_;
  uint32_t rank_ = 0;
  /// For each of the variant's exchanges.
  std::vector<Role> roles_;

  /// The host's exchanger may use these until the call is settled.
  format::VariantT tickets_;
  uint64_t ownTicket_ = 0;
  std::vector<uint64_t> receivedTickets_;
  GpuLink::Invitation ownInvitation_ = {};
  GpuLink::Invitation invitation_ = {};
  std::unique_ptr<Exchanger> host_;

  bool isConnected_ = false;
  /// Why the present call cannot use the link.
  Status failure_;
  /// The exchanges that the link may be working on: those that no kernel waits for, and the others.
  std::vector<uint32_t> started_;
  std::vector<uint32_t> joined_;
  unsigned aheadCount_ = 0;
};

} // namespace

Result<std::unique_ptr<Exchanger>> makeLinkedExchanger(std::unique_ptr<GpuLink> link,
                                                       Communicator &communicator,
                                                       const format::VariantT &variant,
                                                       GpuLauncher &launcher,
                                                       Interruption &interruption) {
  auto exchanger = std::make_unique<LinkedExchanger>(std::move(link), launcher, interruption);
  TEGULA_TRY(exchanger->open(communicator, variant));
  return std::unique_ptr<Exchanger>(std::move(exchanger));
}

} // namespace tegula::runtime
